//! Node ids as people write them, and a source's `fields` and `map`.

use std::collections::HashMap;
use std::fmt;

use opcua_types::{Identifier, NodeId};
use percent_encoding::percent_decode_str;
use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::{Place, abridged};
use weir_engine::value::Text;

use crate::config::Context;
use crate::files::csv::{Cell, Sheet, SheetRow, squeezed};

pub const MAX_FIELDS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
pub const MAX_NODE_BYTES: usize = 1024;

/// The headings of a map, best first, in lower case and without punctuation.
const NAME_HEADINGS: &[&str] = &["name", "field", "tag", "tagname"];
const NODE_HEADINGS: &[&str] = &["node", "nodeid"];
/// Columns that are plainly for people. Any other may have been meant to have an effect.
const NOTE_HEADINGS: &[&str] =
    &["type", "datatype", "value", "unit", "description", "comment", "note", "notes"];

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Text,
    pub node: NodeName,
}

impl Field {
    pub fn text_bytes(&self) -> usize {
        self.name.len() + self.node.to_string().len()
    }
}

/// A node id whose namespace may still have to be looked up.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeName {
    namespace: Namespace,
    identifier: Identifier,
}

#[derive(Clone, Debug, PartialEq)]
enum Namespace {
    Index(u16),
    /// As written, which may be with `%3B` for a semicolon.
    Uri(String),
}

impl NodeName {
    pub fn read(item: &Item) -> Parsed<NodeName> {
        let text = item.text()?;
        if text.len() > MAX_NODE_BYTES {
            return Err(item.wrong(format_args!("at most {MAX_NODE_BYTES} bytes")));
        }
        NodeName::parse(text.trim()).ok_or_else(|| {
            let error = item.place.error(format!("`{}` is not a node id", abridged(&text, 64)));
            error.help("write it as nsu=URI;s=Line1.Speed or ns=2;i=5; `weir probe URL` lists a server's")
        })
    }

    fn parse(text: &str) -> Option<NodeName> {
        let (key, rest) = text.split_once('=')?;
        let (namespace, identifier) = match key.to_lowercase().as_str() {
            "ns" => {
                let (index, identifier) = rest.split_once(';')?;
                (Namespace::Index(index.trim().parse().ok()?), identifier)
            }
            "nsu" => {
                let (uri, identifier) = rest.split_once(';').filter(|(uri, _)| !uri.is_empty())?;
                (Namespace::Uri(uri.trim().into()), identifier)
            }
            _ => (Namespace::Index(0), text),
        };
        let (kind, value) = identifier.trim_start().split_once('=').filter(|(_, value)| !value.is_empty())?;
        let kind = ["i", "s", "g", "b"].into_iter().find(|known| known.eq_ignore_ascii_case(kind))?;
        Some(NodeName { namespace, identifier: format!("{kind}={value}").parse().ok()? })
    }

    /// Names the namespace by its URI, since a restart may move its index.
    pub fn of(node: &NodeId, namespaces: &[String]) -> NodeName {
        let namespace = match namespaces.get(usize::from(node.namespace)) {
            Some(uri) if node.namespace > 0 && !uri.is_empty() => {
                Namespace::Uri(uri.replace('%', "%25").replace(';', "%3B"))
            }
            _ => Namespace::Index(node.namespace),
        };
        NodeName { namespace, identifier: node.identifier.clone() }
    }

    /// `None` if the server lacks the namespace.
    pub fn resolve(&self, namespaces: &[String]) -> Option<NodeId> {
        let namespace = match &self.namespace {
            Namespace::Index(index) => *index,
            Namespace::Uri(uri) => {
                let position = |uri: &str| namespaces.iter().position(|known| known == uri);
                let index =
                    position(uri).or_else(|| position(&percent_decode_str(uri).decode_utf8_lossy()))?;
                index.try_into().ok()?
            }
        };
        Some(NodeId { namespace, identifier: self.identifier.clone() })
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.namespace {
            Namespace::Index(0) => write!(f, "{}", self.identifier),
            Namespace::Index(index) => write!(f, "ns={index};{}", self.identifier),
            Namespace::Uri(uri) => write!(f, "nsu={uri};{}", self.identifier),
        }
    }
}

struct List {
    fields: Vec<Field>,
    places: HashMap<Text, Place>,
    are_columns: bool,
}

/// Those of the map come first. `are_columns` says whether the names are those of a row's columns.
pub fn read_fields(section: &Section, are_columns: bool, context: &mut Context) -> Parsed<Vec<Field>> {
    let mut list = List { fields: Vec::new(), places: HashMap::new(), are_columns };
    if let Some(map) = section.get("map") {
        read_map(map, &mut list, context)?;
    }
    for entry in section.or("fields", &[][..], Item::entries)? {
        let node = match entry.value {
            Written::Text(_) => entry,
            _ => entry.section(&[&["node"]])?.need("node")?,
        };
        list.add(&entry.key, &entry.key_place, node)?;
    }
    if list.fields.is_empty() {
        let error =
            section.item.key_place.error(format!("`{}` has no `fields` and no `map`", section.item.key));
        return Err(error.help("`weir probe URL` prints a map"));
    }
    Ok(list.fields)
}

impl List {
    fn add(&mut self, name: &str, place: &Place, node: &Item) -> Parsed<()> {
        if self.fields.len() == MAX_FIELDS {
            return Err(place.error(format!("a source can have {MAX_FIELDS} fields at most")));
        }
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(place.error(format!("a field's name must have 1 to {MAX_NAME_BYTES} bytes")));
        }
        if self.are_columns && name == "ts" {
            return Err(place.error("every row has a column `ts` already").help("rename this field"));
        }
        if let Some(first) = self.places.insert(name.into(), place.clone()) {
            let error = place.error(format!("the field `{name}` is listed twice"));
            return Err(error.help(format!("the first is at {first}")));
        }
        self.fields.push(Field { name: name.into(), node: NodeName::read(node)? });
        Ok(())
    }
}

/// Where a map has its names and its nodes.
#[derive(Clone, Copy)]
struct Columns {
    name: usize,
    node: usize,
}

impl Columns {
    fn find(header: &[Cell]) -> Option<Columns> {
        let position = |heading: &&str| header.iter().position(|cell| squeezed(&cell.text) == *heading);
        Some(Columns {
            name: NAME_HEADINGS.iter().find_map(position)?,
            node: NODE_HEADINGS.iter().find_map(position)?,
        })
    }

    fn check_the_others(self, header: &[Cell], context: &mut Context) -> Parsed<()> {
        let used = [self.name, self.node];
        for (at, Cell { text, place }) in header.iter().enumerate() {
            let heading = squeezed(text);
            if used.contains(&at) || text.is_empty() || NOTE_HEADINGS.contains(&heading.as_str()) {
                continue;
            }
            if used.iter().any(|used| squeezed(&header[*used].text) == heading) {
                return Err(place.error(format!("two columns are called `{text}`")));
            }
            context.warnings.push(place.error(format!("the column `{}` is ignored", abridged(text, 64))));
        }
        Ok(())
    }
}

fn read_map(item: &Item, list: &mut List, context: &mut Context) -> Parsed<()> {
    let source = context.read_sheet(item)?;
    let no_header = || {
        let start = Place { source: source.clone(), range: 0..0 };
        let error = start.error("the map has no header with the columns `name` and `node`");
        error.help("add the line name,node above the nodes")
    };
    let mut sheet = Sheet::open(&source, |cells| Columns::find(cells).is_some()).ok_or_else(no_header)?;
    let columns = Columns::find(&sheet.header).ok_or_else(no_header)?;
    columns.check_the_others(&sheet.header, context)?;
    while let Some(row) = sheet.next() {
        if !is_field(&row, &sheet, columns, context)? {
            continue;
        }
        let cell = |at: usize, what: &str| {
            let found = row.cells.get(at).filter(|cell| !cell.text.is_empty());
            found.ok_or_else(|| row.cells[0].place.error(format!("this row has no {what}")))
        };
        let name = cell(columns.name, "name")?;
        let Cell { text, place } = cell(columns.node, "node")?;
        if name.text.starts_with('=') && name.text.contains('(') {
            return Err(name.place.error("this cell holds a formula").help("save its value instead"));
        }
        if sheet.separator == b';' && text.starts_with("ns") && !text.contains(';') {
            return Err(place.error("this node id ends at its semicolon").help("put quotes around it"));
        }
        let value = Written::Text(text.clone());
        let node = Item { key: "node".into(), key_place: place.clone(), value, place: place.clone() };
        list.add(&name.text, &name.place, &node)?;
    }
    if list.fields.is_empty() {
        return Err(sheet.header[0].place.error("the map has no nodes under its header"));
    }
    Ok(())
}

/// False for a comment or a heading.
fn is_field(row: &SheetRow, sheet: &Sheet, columns: Columns, context: &mut Context) -> Parsed<bool> {
    sheet.refuse_open_quote(row)?;
    let cells = &row.cells;
    let filled = || cells.iter().enumerate().filter(|(_, cell)| !cell.text.is_empty());
    let is_node = |cell: &Cell| NodeName::parse(&cell.text).is_some();
    if cells[0].text.starts_with('#') {
        if cells.get(columns.node).is_some_and(is_node) {
            let message = format!("row {} starts with `#`, so it is left out", row.line);
            context.warnings.push(cells[0].place.error(message));
        }
        return Ok(false);
    }
    if let [(_, only)] = filled().collect::<Vec<_>>()[..]
        && !only.text.contains('=')
    {
        context.warnings.push(only.place.error("this line has no node, and is taken for a heading"));
        return Ok(false);
    }
    match filled().find(|(at, _)| *at >= sheet.header.len()) {
        Some((_, cell)) => {
            let help = "name its column, or put quotes around a cell that holds the separator";
            Err(cell.place.error("this cell has no heading").help(help))
        }
        None => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_id_finds_its_namespace_and_prints_as_it_reads() {
        let namespaces = ["http://opcfoundation.org/UA/", "urn:a;b", "urn:my%20plant"].map(String::from);
        for (text, index, printed) in [
            ("i=2258", 0, "i=2258"),
            ("NS=7; S=\"DB1\".x;y=z", 7, "ns=7;s=\"DB1\".x;y=z"),
            ("nsu=urn:a%3Bb;b=AQI=", 1, "nsu=urn:a%3Bb;b=AQI="),
            ("nsu=urn:my%20plant;i=5", 2, "nsu=urn:my%2520plant;i=5"),
        ] {
            let node = NodeName::parse(text).unwrap().resolve(&namespaces).unwrap();
            assert_eq!(node.namespace, index);
            assert_eq!(NodeName::of(&node, &namespaces).to_string(), printed);
            assert_eq!(NodeName::parse(printed).unwrap().resolve(&namespaces), Some(node));
        }
        assert_eq!(NodeName::parse("nsu=urn:c;i=1").unwrap().resolve(&namespaces), None);
        for wrong in ["", "Speed", "ns=2", "ns=2;s=", "ns=65536;i=1", "ns=2;i=-1", "nsu=;i=1", "€=1", "g=1"]
        {
            assert_eq!(NodeName::parse(wrong), None, "{wrong}");
        }
    }
}
