//! From the TOML files to validated settings. It knows no protocol: connectors read their own tables.
//!
//! Settings compare by value, so a reload can tell which links changed. Secrets and certificates
//! stay in their files: links read them at each connect.

pub mod agent;
pub mod board;
pub mod files;
mod settings;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use weir_engine::config::document;
use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::Diagnostic;
use weir_engine::nodes;
use weir_engine::plan::spec::Spec;

pub use self::agent::{Agent, locate};
pub use self::settings::{Dynamic, Settings};

/// What a config says, apart from how its sources and sinks are reached.
pub struct Config {
    pub agent: Agent,
    pub spec: Spec,
    /// What is allowed but probably not meant.
    pub warnings: Vec<Diagnostic>,
    /// The size of its TOML files, without their line ends.
    pub text_bytes: usize,
}

/// What the reader of any table may need.
pub struct Context<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    pub agent: Agent,
    pub warnings: Vec<Diagnostic>,
}

/// The TOML of a config's files as one tree, whose keys have not been looked at yet.
pub struct Tree {
    root: Item,
    folder: PathBuf,
    warnings: Vec<Diagnostic>,
    text_bytes: usize,
}

impl Tree {
    /// Reads the file at `path` and `conf.d/*.toml` beside it.
    pub fn load(path: &Path) -> Parsed<Tree> {
        let mut text_bytes = 0;
        let mut warnings = Vec::new();
        let mut parse = |path: &Path| {
            let source = files::read_and_warn(path, &mut warnings).map_err(Diagnostic::new)?;
            text_bytes += source.text.lines().map(str::len).sum::<usize>();
            document::parse(source)
        };
        let mut root = parse(path)?;
        for path in &files::list(path)?[1..] {
            document::merge(&mut root, parse(path)?)?;
        }
        Ok(Tree { root, folder: folder_of(path).into(), warnings, text_bytes })
    }

    /// A config that is one text, whose relative paths start at `folder`.
    #[cfg(any(test, fuzzing))]
    pub fn parse(text: &str, folder: &Path) -> Parsed<Tree> {
        let source = weir_engine::diagnostic::SourceText { name: "weir.toml".into(), text: text.into() };
        Ok(Tree {
            root: document::parse(source)?,
            folder: folder.into(),
            warnings: Vec::new(),
            text_bytes: 0,
        })
    }

    /// `read_links` reads the sources, the sinks and `link_tables`, and adds the first two to the spec.
    pub fn read<T>(
        self,
        link_tables: &[&'static str],
        read_links: impl FnOnce(&Section, &mut Context, &mut Spec) -> Parsed<T>,
    ) -> Parsed<(Config, T)> {
        let node_tables: Vec<_> = nodes::KINDS.iter().map(|kind| kind.table).collect();
        let root = self.root.section(&[&["agent"], link_tables, &["source", "sink"], &node_tables])?;
        let no_agent = Item {
            key: "agent".into(),
            value: Written::Table(Vec::new()),
            key_place: self.root.place.clone(),
            place: self.root.place.clone(),
        };
        let agent = agent::read(root.get("agent").unwrap_or(&no_agent), &self.folder)?;
        let mut context = Context { folder: &self.folder, agent, warnings: self.warnings };
        let mut spec = Spec::default();
        let links = read_links(&root, &mut context, &mut spec)?;
        spec.nodes = nodes::read(&root)?;
        // Sources may share a map.
        let mut seen = HashSet::new();
        context.warnings.retain(|warning| seen.insert(warning.summary()));
        let config =
            Config { agent: context.agent, spec, warnings: context.warnings, text_bytes: self.text_bytes };
        Ok((config, links))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// The tables `[kind.NAME]`.
pub fn named<'a>(root: &Section<'a>, kind: &str) -> Parsed<&'a [Item]> {
    root.or(kind, &[][..], Item::named)
}

/// What a table's `type` stands for. It is read first, since it decides which keys are known.
pub fn type_of<T: Clone>(item: &Item, types: &[(&str, T)]) -> Parsed<T> {
    match item.entries()?.iter().find(|entry| entry.key == "type") {
        Some(entry) => entry.choice(types),
        None => {
            let names: Vec<&str> = types.iter().map(|(name, _)| *name).collect();
            Err(item
                .key_place
                .error(format!("`{}` has no `type`", item.key))
                .help(format!("the types are {}", names.join(", "))))
        }
    }
}
