//! A launch beside other sandboxes, each with what it needs to run `true`.

use crate::common::{BUBBLEWRAP, Bench, Section, TRUE, medians, run};
use crate::support::tools;

pub const SECTIONS: &[Section] = &[("peers", peers)];

fn peers(bench: &Bench) {
    let settings = r#"{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}"#;
    std::fs::write("srt.json", settings).unwrap();
    let installed = tools("peers").display().to_string();
    let lines = [
        ("none", String::new()),
        ("safe-cli", format!("{} exec --", bench.binary.display())),
        ("bubblewrap", BUBBLEWRAP.into()),
        ("sandlock", format!("{installed}/bin/sandlock run -r /usr -r /etc --")),
        ("hakoniwa", format!("{installed}/bin/hakoniwa run --unshare-all --")),
        ("sandbox-runtime", format!("{installed}/node_modules/.bin/srt --settings srt.json")),
    ];
    let commands = lines.each_ref().map(|(_, line)| bench.command(&format!("{line} {TRUE}")));
    let times = medians(41, commands, run);
    for ((name, _), time) in lines.iter().zip(times) {
        println!("  {name:<44} {:>9.2} ms {:>7.2}", time * 1e3, time / times[1]);
    }
}
