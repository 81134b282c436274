//! The user, from `/etc/passwd` and `/etc/group`. A static program cannot load NSS modules, so a
//! user known only to a directory service is named from the environment.

use std::path::PathBuf;
use std::{env, fs};

use nix::unistd::{getegid, geteuid};

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
    pub full_name: String,
    pub home: Option<PathBuf>,
    pub shell: String,
}

impl Account {
    pub fn current() -> Self {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        let passwd = read("/etc/passwd");
        match records(&passwd).find(|fields| fields[2].parse() == Ok(uid)) {
            Some([name, _, _, _, full_name, home, shell]) => Self {
                uid,
                gid,
                name: name.into(),
                full_name: full_name.into(),
                home: Some(home.into()),
                shell: shell.into(),
            },
            None => {
                let plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
                let name = env::var("USER").ok().filter(plain).unwrap_or_else(|| "user".into());
                let shell = env::var("SHELL").ok().filter(plain).unwrap_or("/bin/sh".into());
                Self { uid, gid, name, full_name: String::new(), home: None, shell }
            }
        }
    }

    pub fn group_name(&self) -> String {
        let groups = read("/etc/group");
        let ours = records(&groups).find(|fields| fields[2].parse() == Ok(self.gid));
        ours.map_or(&*self.name, |fields| fields[0]).into()
    }

    /// Whether the group holds this user and nobody else, as on systems with a umask of 002.
    pub fn is_only_member(&self, gid: u32) -> bool {
        let (groups, passwd) = (read("/etc/group"), read("/etc/passwd"));
        let listed = records(&groups).filter(|group| group[2].parse() == Ok(gid));
        let listed = listed.flat_map(|group| group[3].split(',')).filter(|name| !name.is_empty());
        let primary =
            records(&passwd).filter(|user| user[3].parse() == Ok(gid)).map(|user| user[0]);
        let mut members = listed.chain(primary).peekable();
        members.peek().is_some() && members.all(|name| name == self.name)
    }
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn records(text: &str) -> impl Iterator<Item = [&str; 7]> {
    text.lines().map(|line| {
        let mut fields = line.split(':');
        std::array::from_fn(|_| fields.next().unwrap_or(""))
    })
}
