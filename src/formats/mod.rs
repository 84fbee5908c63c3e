//! The five published formats. Each has a folder: its shape, and how it is read, written and audited.
//!
//! The files name arms inside keys (`mlx_tps`). In memory those figures are `baseline` and `candidate`, each with its
//! `key`.

pub(crate) mod audit;
pub mod context;
mod keyed;
pub mod load;
pub mod matrix;
mod provenance;
mod range;
pub(crate) mod series;
pub(crate) mod shape;
pub mod single;
pub mod tasks;

use anyhow::{Context as _, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use context::Context;
pub use load::Load;
pub use matrix::Matrix;
pub use single::Single;
pub use tasks::{Extras, Tasks};

use self::series::{Measured, Request};
use self::shape::{Appendix, Shape};
use crate::lists::distinct_by;
use crate::model::{ByMetric, Kind, Ratios, Summary};
pub(crate) use provenance::limitations;

#[derive(Debug, Clone, PartialEq)]
pub enum Published {
    Tasks(Tasks),
    Matrix(Matrix),
    Context(Context),
    Load(Load),
    Single(Single),
}

impl Published {
    /// Recognises the format by its shape.
    pub fn parse(json: &str) -> Result<Self> {
        let value: Value = serde_json::from_str(json).context("it is not JSON")?;
        let has = |key: &str| value.get(key).is_some();
        Ok(if value.pointer("/0/engine").is_some() {
            Self::Matrix(typed(value, "matrix")?)
        } else if has("sets") {
            Self::Tasks(typed(tasks::gather(value)?, "tasks")?)
        } else if has("series") {
            Self::Context(typed(context::gather(value)?, "context")?)
        } else if has("arm") && has("rows") {
            Self::Load(typed(value, "load")?)
        } else if has("runs") && has("mean_tps") {
            Self::Single(typed(value, "single")?)
        } else if has("cells") && has("comparisons") {
            bail!("it is a summary without its run\n  help: name the run's directory, which holds the records")
        } else {
            bail!("it has the shape of none of the published formats: tasks, matrix, context, load, single")
        })
    }

    /// As `--format` names it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tasks(_) => "tasks",
            Self::Matrix(_) => "matrix",
            Self::Context(_) => "context",
            Self::Load(_) => "load",
            Self::Single(_) => "single",
        }
    }

    pub(crate) fn shape(&self) -> &dyn Shape {
        match self {
            Self::Tasks(file) => file,
            Self::Matrix(file) => file,
            Self::Context(file) => file,
            Self::Load(file) => file,
            Self::Single(file) => file,
        }
    }

    /// Writes runs in the format that is made for one kind of workload. What was not measured is null or left out.
    pub(crate) fn of_runs(runs: &[Measured], request: &Request) -> Result<Self> {
        let series = series::select(runs, request)?;
        Ok(match request.kind {
            Kind::Matrix => Self::Matrix(matrix::write(&series)),
            Kind::Context => Self::Context(context::write(&series, request)),
            Kind::Load => Self::Load(load::write(&series[0], request)),
            Kind::Vision => Self::Single(single::write(&series[0], request)?),
            _ => Self::Tasks(tasks::write(&series, &series::all(runs, tasks::is_of_agent), request)?),
        })
    }

    /// The file as a summary of one workload, which has the format's name.
    pub(crate) fn recast(&self) -> (Summary, Appendix) {
        let (mut summary, appendix) = self.shape().recast();
        summary.arms = distinct_by(summary.arms, |arm| arm.name.clone());
        for cell in &mut summary.cells {
            cell.workload = self.name().to_owned();
            cell.concurrency = cell.concurrency.max(1);
        }
        for comparison in &mut summary.comparisons {
            comparison.workload = self.name().to_owned();
            let of_rows = |metric| comparison.rows.iter().filter_map(|row| row.ratios[metric]).collect::<Vec<f64>>();
            comparison.ratios = ByMetric::from_fn(|metric| Ratios::of(&of_rows(metric)));
        }
        if let Self::Matrix(_) = self {
            summary.kinds.insert(self.name().to_owned(), Kind::Matrix);
        }
        (summary, appendix)
    }

    /// What bench adds to the files that it writes.
    pub fn provenance(&self) -> Option<&Value> {
        match self {
            Self::Tasks(Tasks { provenance, .. })
            | Self::Context(Context { provenance, .. })
            | Self::Load(Load { provenance, .. })
            | Self::Single(Single { provenance, .. }) => provenance.as_ref(),
            Self::Matrix(_) => None,
        }
    }

    /// The doubts that the file states about its own figures.
    pub fn limitations(&self) -> Vec<String> {
        if let Self::Load(file) = self {
            return file.limitations.clone();
        }
        let listed = self.provenance().and_then(|provenance| provenance["limitations"].as_array());
        listed.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// The file's JSON, with the arms' names back in its keys.
    pub fn to_value(&self) -> Result<Value> {
        Ok(match self {
            Self::Tasks(file) => tasks::spread(serde_json::to_value(file)?),
            Self::Matrix(file) => serde_json::to_value(file)?,
            Self::Context(file) => context::spread(serde_json::to_value(file)?),
            Self::Load(file) => serde_json::to_value(file)?,
            Self::Single(file) => serde_json::to_value(file)?,
        })
    }
}

fn typed<T: DeserializeOwned>(value: Value, format: &str) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| anyhow!("it looks like the `{format}` format, but at {}: {}", error.path(), error.inner()))
}
