//! Every flag that bench raises.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Flag;

/// A doubt about a figure. It travels to every table that shows the figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Doubt {
    MarkerEchoed,
    #[serde(untagged)]
    Flag(Flag),
}

impl Doubt {
    /// As `summary.json` spells it.
    pub const fn name(self) -> &'static str {
        self.words().0
    }

    /// The cause and its effect, as one sentence.
    pub const fn explain(self) -> &'static str {
        self.words().1
    }

    /// Why a case with this doubt may have no ratio, in a few words: `the prompt was truncated`.
    pub const fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::MarkerEchoed | Self::Flag(_) => None,
        }
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Flag(flag) => (flag.name(), flag.explain()),
            Self::MarkerEchoed => {
                ("marker_echoed", "A reply repeats the marker that kept its prompt cold, so bench changed the answer.")
            }
        }
    }
}

impl From<Flag> for Doubt {
    fn from(flag: Flag) -> Self {
        Self::Flag(flag)
    }
}
