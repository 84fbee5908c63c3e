//! The processes that descend from one that bench started.

use std::collections::{HashMap, HashSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::os;
use super::reading::ProcessInfo;

/// Set for each started process. A daemon leaves its group and loses its parent, but still inherits this.
pub const TAG_VARIABLE: &str = "BENCH_PROCESS_TAG";

/// No system runs through all of its pids in so short a time.
const NO_REUSE_WITHIN: Duration = Duration::from_secs(1);

/// A process belongs if it is the root, is in the root's group, is a member's child, or carries the tag.
///
/// Members are known by pid and start time together, so a pid that has been reused is not mistaken for one.
pub struct Tree {
    /// The root's pid, which also names its group, for as long as it can mean no other.
    group: Option<u32>,
    root_born: Option<u64>,
    tag: Option<Tag>,
    members: HashMap<u32, ProcessInfo>,
    /// Not looked at again, which keeps a scan cheap.
    strangers: HashSet<u32>,
    scanned: Instant,
}

#[derive(Debug, Clone)]
pub struct Tag {
    pub value: String,
    /// No process older than this can carry it.
    pub since: u64,
}

impl Tree {
    /// `root` must be an unreaped child of the caller, or have been one a moment ago.
    pub fn new(root: Option<u32>, tag: Option<Tag>) -> Self {
        let info = root.and_then(os::process);
        Self {
            group: root,
            root_born: info.map(|info| info.born),
            tag,
            members: info.map(|info| (info.pid, info)).into_iter().collect(),
            strangers: HashSet::new(),
            scanned: Instant::now(),
        }
    }

    /// The members as of the last scan.
    pub fn pids(&self) -> Vec<u32> {
        self.members.keys().copied().collect()
    }

    /// Finds the members that are alive now.
    pub fn scan(&mut self) -> Vec<u32> {
        if std::mem::replace(&mut self.scanned, Instant::now()).elapsed() > NO_REUSE_WITHIN {
            self.strangers.clear();
        }
        let listed = os::pids();
        let unknown = listed.iter().filter(|pid| !self.strangers.contains(pid));
        let table = unknown.filter_map(|&pid| os::process(pid)).collect();
        self.classify(table);
        self.strangers = listed.into_iter().filter(|pid| !self.members.contains_key(pid)).collect();
        self.pids()
    }

    fn classify(&mut self, mut table: Vec<ProcessInfo>) {
        if table.iter().any(|info| Some(info.pid) == self.group && Some(info.born) != self.root_born) {
            self.group = None;
        }
        let known = std::mem::take(&mut self.members);
        let mut found: Vec<ProcessInfo> = table
            .extract_if(.., |info| {
                known.get(&info.pid).is_some_and(|member| member.born == info.born)
                    || Some(info.group) == self.group
                    || self.tag.as_ref().is_some_and(|tag| tag.is_carried_by(info))
            })
            .collect();
        while let Some(member) = found.pop() {
            found.extend(table.extract_if(.., |info| info.parent == member.pid && info.born >= member.born));
            self.members.insert(member.pid, member);
        }
    }

    /// Asks every member to end, and kills those that are left after `grace`. Returns as soon as all are gone.
    pub fn terminate(&mut self, grace: Duration) {
        /// A process can be stuck in a driver, where no signal reaches it.
        const KILL_PATIENCE: Duration = Duration::from_secs(30);
        self.scan();
        self.signal(Signal::TERM);
        // A suspended process handles no signal.
        self.signal(Signal::CONT);
        let start = Instant::now();
        while !self.members.is_empty() && start.elapsed() < grace + KILL_PATIENCE {
            if start.elapsed() >= grace {
                self.signal(Signal::KILL);
            }
            sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(25)));
            // A member that forks and exits during a scan hides its child from that scan.
            if self.scan().is_empty() {
                self.scan();
            }
        }
    }

    /// Each member gets the signal once: many servers take a second one as an order to skip their clean-up.
    fn signal(&self, signal: Signal) {
        // As a target, 1 means every process.
        let target = |pid: u32| Pid::from_raw(pid.try_into().ok()?).filter(|pid| !pid.is_init());
        let (grouped, strays): (Vec<&ProcessInfo>, _) =
            self.members.values().partition(|member| Some(member.group) == self.group);
        if let Some(group) = grouped.first().and_then(|member| target(member.group)) {
            let _ = kill_process_group(group, signal);
        }
        for stray in strays.iter().filter_map(|member| target(member.pid)) {
            let _ = kill_process(stray, signal);
        }
    }
}

impl Tag {
    pub fn new() -> Self {
        let since = os::process(std::process::id()).map_or(0, |bench| bench.born);
        Self { value: format!("{:032x}", rand::random::<u128>()), since }
    }

    fn is_carried_by(&self, info: &ProcessInfo) -> bool {
        let Some(mut system) = (info.born >= self.since).then(System::new).and_then(Result::ok) else { return false };
        let pid = sysinfo::Pid::from_u32(info.pid);
        let environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, environment);
        let entry = format!("{TAG_VARIABLE}={}", self.value);
        system.process(pid).is_some_and(|process| process.environ().iter().any(|candidate| *candidate == *entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows are pid, parent, group and birth.
    fn members(tree: &mut Tree, rows: &[(u32, u32, u32, u64)]) -> Vec<u32> {
        tree.classify(
            rows.iter().map(|&(pid, parent, group, born)| ProcessInfo { pid, parent, group, born }).collect(),
        );
        let mut pids = tree.pids();
        pids.sort();
        pids
    }

    fn rooted_at_10() -> Tree {
        Tree { group: Some(10), root_born: Some(100), ..Tree::new(None, None) }
    }

    #[test]
    fn orphans_of_the_group_and_children_outside_it_belong() {
        let table =
            [(5, 1, 5, 1), (13, 12, 12, 103), (10, 5, 10, 100), (11, 1, 10, 101), (12, 10, 12, 102), (14, 5, 5, 104)];
        let mut tree = rooted_at_10();
        assert_eq!(members(&mut tree, &table), [10, 11, 12, 13]);
        assert_eq!(members(&mut tree, &[(13, 1, 12, 103), (14, 5, 5, 104)]), [13]);
    }

    #[test]
    fn a_reused_pid_is_a_stranger_and_so_are_its_group_and_children() {
        let mut tree = rooted_at_10();
        assert_eq!(members(&mut tree, &[(10, 5, 10, 100), (12, 10, 12, 102)]), [10, 12]);
        assert!(members(&mut tree, &[(10, 1, 10, 900), (11, 10, 10, 901), (12, 1, 12, 902)]).is_empty());
        assert!(members(&mut tree, &[(11, 1, 10, 901)]).is_empty());
    }
}
