//! The review tools on a policy of 10,000 rules.

use std::fs;

use crate::common::{Bench, Section, medians, target};
use serde_json::json;

pub const SECTIONS: &[Section] = &[("review", review)];

fn review(bench: &Bench) {
    let path = |index: usize| bench.root.join(format!("tree/{}/{index}", index % 100));
    (0..7001).for_each(|index| fs::create_dir_all(path(index).join("secret")).unwrap());
    for (name, shift) in [("old.json", 0), ("new.json", 1)] {
        let paths = |range: std::ops::Range<usize>| {
            range.map(|index| path(index + shift)).collect::<Vec<_>>()
        };
        let deny: Vec<_> = paths(4500..5500).iter().map(|path| path.join("secret")).collect();
        let hosts: Vec<_> =
            (0..1500).map(|index| format!("*.h{}.example.org", index + shift)).collect();
        let pass: Vec<_> = (0..500).map(|index| format!("APP_{}_*", index + shift)).collect();
        let files = json!({"read": paths(0..5000), "write": paths(5000..7000), "deny": deny});
        let policy = json!({"version": 1, "extends": ["default"], "filesystem": files, "network": {"allow": hosts}, "env": {"pass": pass}});
        fs::write(name, format!("{policy:#}")).unwrap();
    }
    let tools = [("explain new.json", 0), ("lint new.json", 0), ("diff old.json new.json", 1)];
    let commands = tools.map(|(words, status)| {
        (bench.command(&format!("{} policy {words}", bench.binary.display())), status)
    });
    let seconds = medians(5, commands, |(command, status)| {
        assert_eq!(command.status().unwrap().code(), Some(*status))
    });
    tools
        .iter()
        .zip(seconds)
        .for_each(|((words, _), seconds)| target(&format!("{words}, seconds"), seconds, 1.0));
}
