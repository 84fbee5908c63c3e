//! Today's edition of the reports.

use anyhow::Result;
use maud::Markup;

use super::view::{Edition, Headline, View};
use super::{claim, digest, page};
use crate::document::Document;
use crate::findings::{self, Conclusion, Rules, number};
use crate::formats::shape::ShowRatio;
use crate::lists::group_by;
use crate::store::Run;

pub struct Today;

impl Edition for Today {
    fn rules(&self) -> &'static dyn Rules {
        &findings::Today
    }

    fn digest(&self, view: &View) -> Document {
        digest::of_run(view, true)
    }

    fn imported_ratio(&self) -> ShowRatio {
        number::stated_ratio
    }

    fn claim(&self, view: &View, conclusion: &Conclusion) -> [String; 2] {
        [claim::statement(view, conclusion), claim::qualifications(view, conclusion)]
    }

    fn overview_order<'a>(&self, view: &View<'a>) -> Vec<Conclusion<'a>> {
        let workloads = group_by(view.comparisons(), |comparison| &comparison.workload);
        workloads.iter().flat_map(|(_, comparisons)| view.ranking(comparisons)).collect()
    }

    fn link_preview(&self, views: &[View], title: &str) -> Markup {
        page::open_graph(views, title)
    }

    fn has_bar_chart(&self) -> bool {
        true
    }

    fn badge_figure(&self, conclusion: &Conclusion) -> String {
        let geomean = conclusion.figures.as_ref().map(|figures| figures.geomean_x);
        format!("{} ({})", number::ratio(geomean), conclusion.interval())
    }

    fn headline(&self, view: &View, conclusion: Option<&Conclusion>) -> Headline {
        page::headline::of(view, conclusion)
    }

    fn method(&self, view: &View, run: &Run) -> Result<Markup> {
        page::method::of_run(view, run)
    }
}
