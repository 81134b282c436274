//! The launcher beside bubblewrap, as an ordinary user.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use launcher::plan::Kind;
use safe_cli_runner::host::Caller;
use safe_cli_runner::planner::{Request, prepare};
use safe_cli_runner::policy::{Composer, Origin};

use crate::common::{
    BUBBLEWRAP, Bench, Section, TRUE, figure, medians, run, status_kib, target, times,
};

pub const SECTIONS: &[Section] = &[
    ("launch", launch),
    ("rate", rate),
    ("idle", idle),
    ("files", files),
    ("grants", grants),
    ("relay", relay),
    ("pin", pin),
];

/// bubblewrap's command line with a bind mount for each of `default`'s, and how many those are.
fn bubblewrap_with_our_mounts() -> (String, usize) {
    let caller = Caller::current();
    let mut composer = Composer::new(&caller);
    composer.add("default".as_ref(), &Origin::Flag("--policy")).unwrap();
    let request = Request { command: vec![TRUE.into()], ..Request::default() };
    let plan = prepare(&caller, &composer.finish(), request).unwrap().plan.clone();
    let read_only = plan.nodes.iter().filter_map(|node| match node.kind {
        Kind::Bind(host) if !host.devices => {
            Some(format!("--ro-bind {0} {0}", node.path.display()))
        }
        _ => None,
    });
    let binds: Vec<_> = read_only.collect();
    (BUBBLEWRAP.replace("--ro-bind /usr /usr", &binds.join(" ")), binds.len())
}

fn launch(bench: &Bench) {
    let (same_mounts, count) = bubblewrap_with_our_mounts();
    figure("bind mounts of default on this host", count as f64);
    // Nothing is dialled: `true` makes no request.
    let mut with_egress =
        bench.exec(&format!("--allow-host example.test --broker anthropic -- {TRUE}"));
    with_egress.env("ANTHROPIC_API_KEY", "sk-made-up");
    let commands = [
        bench.command(TRUE),
        bench.command(&format!("{BUBBLEWRAP} {TRUE}")),
        bench.command(&format!("{same_mounts} {TRUE}")),
        bench.exec(&format!("-- {TRUE}")),
        bench.exec(&format!("--policy strict -- {TRUE}")),
        with_egress,
    ];
    let [bare, bubblewrap, same, ours, strict, egress] = medians(1000, commands, run);
    times(&[
        ("bare", bare),
        ("bubblewrap", bubblewrap),
        ("bubblewrap with the same mounts", same),
        ("safe-cli", ours),
        ("strict", strict),
        ("with proxy and broker", egress),
    ]);
    figure("safe-cli / bubblewrap", ours / bubblewrap);
    target("with proxy and broker / bubblewrap", egress / bubblewrap, 1.0);
    target("time added to bare, safe-cli / bubblewrap", (ours - bare) / (bubblewrap - bare), 0.5);
    target("the same, with the same mounts", (ours - bare) / (same - bare), 0.5);
}

fn rate(bench: &Bench) {
    let lines = [BUBBLEWRAP.into(), format!("{} exec --", bench.binary.display())];
    let [bubblewrap, ours] = medians(7, lines, |line: &mut String| {
        let launches = || (0..100).for_each(|_| run(&mut bench.command(&format!("{line} {TRUE}"))));
        std::thread::scope(|scope| _ = [(); 4].map(|()| scope.spawn(launches)));
    });
    figure("launches a second, four at once: bubblewrap", 400.0 / bubblewrap);
    figure("safe-cli", 400.0 / ours);
    target("bubblewrap's rate / ours", ours / bubblewrap, 0.67);
}

fn idle(bench: &Bench) {
    let start = |_| bench.exec("-- cat").stdin(Stdio::piped()).spawn().unwrap();
    let all: Vec<_> = (0..100).map(start).collect();
    std::thread::sleep(std::time::Duration::from_secs(1));
    // Init is not dumpable, so only this file of it can be read. It counts shared pages twice.
    let kib: u64 = all.iter().map(|child| status_kib(child.id(), "RssAnon:")).sum();
    target("private MiB of the supervisor and init", kib as f64 / 1024.0 / 100.0, 1.0);
    all.into_iter().for_each(|child| _ = child.wait_with_output());
}

/// Makes 200,000 files in `directories` directories, at most 20 to a parent.
fn large_tree(root: &Path, directories: usize) {
    for number in 0..directories {
        let directory = root.join(format!("{}/{}/{}", number / 400, number / 20 % 20, number % 20));
        fs::create_dir_all(&directory).unwrap();
        for file in 0..200_000 / directories {
            File::create(directory.join(format!("module-{file}.js"))).unwrap();
        }
        if number % (directories / 10) == 0 {
            File::create(directory.join(".env")).unwrap();
        }
    }
    nix::unistd::sync();
}

fn files(bench: &Bench) {
    const PATTERNS: &str =
        "--deny **/.env --deny .env.* --deny *.pem --deny *.key --deny id_rsa* --deny **/secrets/";
    fs::create_dir(bench.root.join("empty")).unwrap();
    for directories in [200, 20_000] {
        let name = format!("in-{directories}");
        large_tree(&bench.root.join(&name), directories);
        println!("  200,000 files in {directories} directories");
        let commands =
            ["empty", &name].map(|name| bench.exec(&format!("--write {name} -- {TRUE}")));
        let [empty, full] = medians(500, commands, run);
        times(&[("an empty grant", empty), ("no pattern", full)]);
        target("no pattern / empty", full / empty, 1.05);

        let commands = [
            bench.command(&format!("find {name} -name .env")),
            bench.exec(&format!("--write {name} --deny **/.env -- {TRUE}")),
            bench.exec(&format!("--write {name} {PATTERNS} -- {TRUE}")),
        ];
        let [find, one, six] = medians(21, commands, run);
        times(&[("find -name .env", find), ("one pattern", one), ("six patterns", six)]);
        target("one pattern / find", one / find, 1.0);
        target("six patterns / find", six / find, 1.0);
    }
}

fn grants(bench: &Bench) {
    let paths: Vec<_> = (0..1000).map(|index| bench.root.join(format!("grants/{index}"))).collect();
    paths.iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let flags = |count: usize, flag: &dyn Fn(&str) -> String| {
        paths[..count].iter().map(|path| flag(path.to_str().unwrap())).collect::<Vec<_>>().join(" ")
    };
    let ours = |count| {
        bench.exec(&format!("{} -- {TRUE}", flags(count, &|path| format!("--read {path}"))))
    };
    let binds = flags(1000, &|path| format!("--ro-bind {path} {path}"));
    let commands = [
        ours(10),
        ours(100),
        ours(500),
        ours(1000),
        bench.command(&format!("{BUBBLEWRAP} {binds} {TRUE}")),
    ];
    let [ten, hundred, half, thousand, bubblewrap] = medians(25, commands, run);
    times(&[
        ("10 grants", ten),
        ("100", hundred),
        ("500", half),
        ("1,000", thousand),
        ("bubblewrap, 1,000", bubblewrap),
    ]);
    // 1 is linear; a quadratic cost would give about 3.
    target(
        "cost of a grant, 500 to 1,000 / 10 to 500",
        ((thousand - half) / 500.0) / ((half - ten) / 490.0),
        1.25,
    );
    figure("1,000 grants, safe-cli / bubblewrap", thousand / bubblewrap);
}

fn relay(bench: &Bench) {
    const SOURCE: &str = "/usr/bin/dd if=/dev/zero bs=128K count=16384 status=none";
    let mut peak = 0;
    let drain = |command: &mut Command| {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut buffer, mut total) =
            (child.stdout.take().unwrap(), vec![0; 128 << 10], 0u64);
        let late = (2 << 30) - (16 << 20);
        while let length @ 1.. = output.read(&mut buffer).unwrap() as u64 {
            if total < late && total + length >= late && command.get_program() == bench.binary {
                peak = peak.max(status_kib(child.id(), "VmHWM:"));
            }
            total += length;
        }
        assert!(child.wait().unwrap().success() && total == 2 << 30);
    };
    let commands = [bench.command(SOURCE), bench.exec(&format!("--max-stdout 3G -- {SOURCE}"))];
    let [direct, relayed] = medians(7, commands, drain);
    times(&[("2 GiB, direct pipe", direct), ("relayed under a cap", relayed)]);
    target("relayed / direct", relayed / direct, 1.15);
    target("peak resident MiB, supervisor and init", peak as f64 / 1024.0, 8.0);
}

fn pin(bench: &Bench) {
    let large = bench.root.join("padded");
    fs::copy(TRUE, &large).unwrap();
    let mut file = File::options().append(true).open(&large).unwrap();
    (0..300).for_each(|index| file.write_all(&vec![index as u8; 1_000_000]).unwrap());
    file.sync_all().unwrap();
    drop(file);
    let digest = bench.command("sha256sum padded").stdout(Stdio::piped()).output().unwrap().stdout;
    let pinned =
        || bench.exec(&format!("--sha256 {} -- ./padded", String::from_utf8_lossy(&digest[..64])));

    let started = Instant::now();
    run(&mut pinned());
    let first = started.elapsed().as_secs_f64();
    let [unpinned, later] = medians(1000, [bench.exec("-- ./padded"), pinned()], run);
    times(&[("300 MB, not pinned", unpinned), ("pinned, first", first), ("pinned, later", later)]);
    target("pinned / not pinned", later / unpinned, 1.10);
}
