//! Follows a path as the kernel does, and keeps what it went through: the sandbox needs the same
//! links for the path to work there, and vetting needs their owners.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

const MAX_LINKS: usize = 40;

#[derive(Debug, Clone)]
pub struct Resolved {
    /// Free of links. If nothing is there, where it would be.
    pub path: PathBuf,
    pub about: Option<Rc<Metadata>>,
    pub links: Vec<Link>,
    /// Directories that were entered, then left by `..`.
    pub detours: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
    pub about: Rc<Metadata>,
}

impl Resolved {
    pub fn is_dir(&self) -> bool {
        self.about.as_ref().is_some_and(|about| about.is_dir())
    }

    pub fn is_file(&self) -> bool {
        self.about.as_ref().is_some_and(|about| about.is_file())
    }

    /// Each link on the way, and then the end.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|link| &*link.path).chain([&*self.path])
    }
}

/// Looks at each name once, so that one Plan rests on one view of the host.
#[derive(Default)]
pub(super) struct Walker(RefCell<BTreeMap<OsString, Option<Rc<Metadata>>>>);

impl Walker {
    pub fn resolve(&self, absolute: &Path) -> io::Result<Resolved> {
        let mut found = Resolved { path: "/".into(), about: None, links: vec![], detours: vec![] };
        self.follow(absolute, &mut found)?;
        found.about = self.look(&found.path)?;
        Ok(found)
    }

    /// Takes what is absent of `absolute` for directories. False if it all exists, or cannot.
    pub fn assume(&self, absolute: &Path) -> bool {
        let end = match self.resolve(absolute) {
            Ok(found) if found.about.is_some() => return false,
            Ok(found) => found.path,
            Err(_) => absolute.components().collect(),
        };
        let known = |place: &Path| self.look(place).ok().flatten();
        let absent: Vec<_> = end.ancestors().take_while(|place| known(place).is_none()).collect();
        let nearest =
            absent.last().and_then(|top| known(top.parent()?)).filter(|about| about.is_dir());
        let Some(directory) = nearest.and(known(Path::new("/"))) else { return false };
        self.0
            .borrow_mut()
            .extend(absent.into_iter().map(|place| (place.into(), Some(Rc::clone(&directory)))));
        true
    }

    pub fn names(&self) -> Vec<(PathBuf, Option<Metadata>)> {
        self.0
            .borrow()
            .iter()
            .map(|(path, about)| (path.into(), about.as_deref().cloned()))
            .collect()
    }

    fn follow(&self, path: &Path, found: &mut Resolved) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => found.path = "/".into(),
                Component::ParentDir => {
                    self.look(&found.path)?.ok_or(nix::Error::ENOENT)?;
                    found.detours.push(found.path.clone());
                    found.path.pop();
                }
                Component::Normal(name) => {
                    found.path.push(name);
                    if let Some(about) = self.look(&found.path)?.filter(|about| about.is_symlink())
                    {
                        if found.links.len() == MAX_LINKS {
                            return Err(nix::Error::ELOOP.into());
                        }
                        let target = fs::read_link(&found.path)?;
                        found.links.push(Link {
                            path: found.path.clone(),
                            target: target.clone(),
                            about,
                        });
                        found.path.pop();
                        self.follow(&target, found)?;
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(())
    }

    fn look(&self, path: &Path) -> io::Result<Option<Rc<Metadata>>> {
        if let Some(known) = self.0.borrow().get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let about = match fs::symlink_metadata(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            about => Some(Rc::new(about?)),
        };
        self.0.borrow_mut().insert(path.into(), about.clone());
        Ok(about)
    }
}
