//! Flags as readers of a page see them.

use crate::lists::join;
use crate::model::Flag;

/// `unequal work`.
pub fn flag_name(flag: Flag) -> String {
    flag.name().replace('_', " ")
}

pub fn flag_names(flags: &[Flag]) -> String {
    join(flags.iter().copied().map(flag_name), ", ")
}

/// A flag's meaning, with a remark in brackets before the full stop.
pub fn flag_meaning(flag: Flag, remark: &str) -> String {
    format!("{} ({remark}).", flag.explain().trim_end_matches('.'))
}
