//! What the first release's reports did differently. They have no stamp, so `verify` and `--check` hold them against
//! these bytes. Nothing else uses this folder, and no new report is written with it.

mod digest;

use anyhow::Result;
use maud::{Markup, html};

use super::page::{headline, method};
use super::subject::{Origin, Subject};
use super::view::{Edition, Headline, View};
use super::{Presentation, Report, Source, Terminal, claim};
use crate::analysis::Pair;
use crate::document::Document;
use crate::findings::{Conclusion, Figures, Results, Rules, Verdict, number, verdict_by_interval};
use crate::formats::Published;
use crate::formats::shape::ShowRatio;
use crate::lists::{distinct, join};
use crate::model::{Comparison, Definitions, Doubt, Flag, Kind, Metric, Ratios, SummaryAnnex, Warning};
use crate::store::Run;

/// It knew a workload's kind by its name.
const KINDS: [(&str, Kind); 6] = [
    ("tasks", Kind::Tasks),
    ("matrix", Kind::Matrix),
    ("context", Kind::Context),
    ("load", Kind::Load),
    ("agent", Kind::Agent),
    ("vision", Kind::Vision),
];

pub fn report(sources: &[Source], is_private: bool) -> Result<Report<'_>> {
    let definitions = Definitions::First;
    let mut subjects = sources.iter().map(|source| Subject::derive(source, definitions)).collect::<Result<Vec<_>>>()?;
    for subject in &mut subjects {
        if let Origin::Run(_) = subject.origin {
            let kinds = KINDS.map(|(name, kind)| (name.to_owned(), kind)).into();
            subject.full.annex = SummaryAnnex { kinds, ..SummaryAnnex::default() };
        }
        if is_private {
            subject.hide_texts();
            for reason in subject.full.summary.cells.iter_mut().flat_map(|cell| &mut cell.skipped) {
                reason.truncate(reason.find(": ").unwrap_or(reason.len()));
            }
        }
    }
    let terminal = Terminal::of_width(usize::MAX);
    Ok(Report {
        subjects,
        edition: &FirstRelease,
        definitions,
        presentation: Presentation::default(),
        is_private,
        terminal,
        is_stamped: false,
    })
}

struct FirstRelease;

impl Rules for FirstRelease {
    fn metrics(&self, _: &Results, comparison: &Comparison) -> [Metric; 3] {
        let loaded = comparison.rows.iter().filter(|row| row.concurrency > 1).count();
        match comparison.workload.as_str() {
            "agent" => [Metric::Ttft, Metric::E2e, Metric::Decode],
            name if name == "load" || 2 * loaded >= comparison.rows.len() => [Metric::Total, Metric::E2e, Metric::Ttft],
            _ => [Metric::Decode, Metric::E2e, Metric::Ttft],
        }
    }

    fn verdict(&self, results: &Results, _: &Comparison, _: Metric, _: &[Pair], ratios: Ratios) -> Verdict {
        verdict_by_interval(results, ratios)
    }

    fn interval(&self, low: Option<f64>, high: Option<f64>) -> Option<[f64; 2]> {
        low.zip(high).map(Into::into)
    }

    fn warnings(&self, warnings: &[&Warning]) -> Vec<String> {
        warnings.iter().map(|warning| warning.message.clone()).collect()
    }

    fn explain(&self, doubt: Doubt) -> &'static str {
        doubt.released().map_or(doubt.explain(), Flag::explain)
    }

    fn obstacle(&self, doubts: &[Doubt], metric: Metric) -> Option<Doubt> {
        use Flag::{Buffered, Cached, MaybeCached, Short, Thinking, TruncatedPrompt};
        let order = [TruncatedPrompt, Buffered, Short, Cached, MaybeCached, Thinking].map(Doubt::Flag);
        order.into_iter().find(|doubt| doubts.contains(doubt) && (doubt.obstructs(metric) || *doubt == Buffered.into()))
    }
}

impl Edition for FirstRelease {
    fn rules(&self) -> &'static dyn Rules {
        &Self
    }

    fn digest(&self, view: &View) -> Document {
        digest::of_run(view)
    }

    fn imported_ratio(&self) -> ShowRatio {
        number::ratio
    }

    fn claim(&self, view: &View, conclusion: &Conclusion) -> [String; 2] {
        let statement = match &conclusion.figures {
            Some(Figures { median_x, geomean_x, n: n @ 2.., best, worst, .. })
                if conclusion.verdict.names_a_winner() =>
            {
                let [median, geomean, best_x, worst_x] = [*median_x, *geomean_x, best.x, worst.x].map(number::ratio);
                let (headline, interval) = (conclusion.headline(), conclusion.interval());
                format!(
                    "{headline}: {median} the speed at the median of {n} cases of the {} workload, geomean {geomean} \
                     (95% interval {interval}); best {best_x} ({}), worst {worst_x} ({}).",
                    conclusion.comparison.workload, best.title, worst.title
                )
            }
            _ => claim::statement(view, conclusion),
        };
        [statement, claim::qualifications(view, conclusion)]
    }

    fn overview_order<'a>(&self, view: &View<'a>) -> Vec<Conclusion<'a>> {
        view.comparisons().into_iter().map(|comparison| view.lead(comparison)).collect()
    }

    fn link_preview(&self, _: &[View], _: &str) -> Markup {
        html! {}
    }

    fn has_bar_chart(&self) -> bool {
        false
    }

    fn badge_figure(&self, conclusion: &Conclusion) -> String {
        format!("{} median", number::ratio(conclusion.figures.as_ref().map(|figures| figures.median_x)))
    }

    fn headline(&self, view: &View, lead: Option<&Conclusion>) -> Headline {
        let cut = |answers: usize| (answers > 0).then(|| format!("{answers} cut at the token cap"));
        let (mut tiles, own, detail) = match lead {
            Some(lead) => {
                let mut tiles = headline::ratio_tiles(view, lead);
                if lead.figures.is_some() {
                    tiles.swap(0, 1);
                }
                let [theirs, own] = view.answers_in(lead.comparison);
                let theirs = theirs.correct.map(|count| format!("{}: {}", lead.baseline, headline::counted(count)));
                (tiles, own, join([cut(own.cut_short), theirs].into_iter().flatten(), "\n"))
            }
            None => {
                let own = view.answers(view.summary.cells.iter());
                (headline::figure_tiles(view), own, cut(own.cut_short).unwrap_or("checked answers".to_owned()))
            }
        };
        tiles.extend(own.correct.map(|count| headline::tile("Correct", headline::counted(count), detail)));
        let about_lead = lead.map(|lead| view.warnings_about(lead)).unwrap_or_default();
        Headline { capacities: Vec::new(), tiles, warnings: distinct([about_lead, view.warnings()].concat()) }
    }

    fn method(&self, view: &View, run: &Run) -> Result<Markup> {
        let plan = &run.manifest.plan;
        let customised = !plan.request.is_empty() || plan.arms.iter().any(|arm| !arm.request.is_empty());
        let requests = html! {
            @if customised {
                "The plan sets request fields of its own; the records hold what was sent. "
            } @else {
                "Requests asked for greedy decoding with thinking off. "
            }
            "A marker at the start of each prompt kept it cold, except where a workload measures the cache."
        };
        Ok(html! { (method::method(view, &requests)) (method::provenance(view, run, true)) })
    }

    /// The claims of `tasks` were taken from every case.
    fn amend(&self, file: &mut Published) {
        let Published::Tasks(file) = file else { return };
        if let Some(claims) = &mut file.claims {
            let decode = file.sets[&claims.headline_model].decode;
            claims.headline_x = decode.max.map(|best| (best as u64).into());
            claims.median_x = decode.median.map(|median| number::round(median, 1));
        }
        let sets = file.provenance.as_mut().and_then(|provenance| provenance["sets"].as_object_mut());
        for set in sets.into_iter().flat_map(|sets| sets.values_mut()).filter_map(|set| set.as_object_mut()) {
            set.shift_remove("left_out_of_claims");
        }
    }
}
