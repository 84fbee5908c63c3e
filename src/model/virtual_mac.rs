//! A virtual Mac, such as GitHub's hosted ones, is marked in its chip's name. Whatever names the machine then says so.

use super::HostFacts;

/// Apple's own hypervisor ends the name so. Others pass the real chip's name through.
const MARK: &str = "(Virtual)";

impl HostFacts {
    pub(crate) fn virtual_chip(reported: Option<String>) -> String {
        let name = reported.unwrap_or_else(|| "Mac".to_owned());
        if name.ends_with(MARK) { name } else { format!("{name} {MARK}") }
    }

    pub(crate) fn is_virtual_mac(&self) -> bool {
        self.chip.as_ref().is_some_and(|chip| chip.ends_with(MARK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_chip_is_marked_once() {
        let marked = |chip: Option<&str>| HostFacts::virtual_chip(chip.map(Into::into));
        assert_eq!(marked(Some("Apple M1 (Virtual)")), "Apple M1 (Virtual)");
        assert_eq!(marked(Some("Intel Core i7-8700B")), "Intel Core i7-8700B (Virtual)");
        let is_virtual = |chip| HostFacts { chip: Some(chip), ..Default::default() }.is_virtual_mac();
        assert!(is_virtual(marked(None)) && !is_virtual("Apple M1".into()));
    }
}
