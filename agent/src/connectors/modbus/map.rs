//! Register maps in CSV, as spreadsheets save them. Each row becomes the table that the same field
//! would have in TOML, so both are checked by one reader.

use weir_engine::config::decimal::Decimal;
use weir_engine::config::item::{Item, Parsed, Written, parse_integer};
use weir_engine::diagnostic::{Diagnostic, Place, abridged};

use crate::config::Context;
use crate::files::csv::{Cell, Sheet, SheetRow, squeezed};

/// Each key and the headings that mean it, best first, in lower case and without punctuation.
const COLUMNS: &[(&str, &[&str])] = &[
    (
        "name",
        &[
            "name",
            "fieldname",
            "field",
            "tag",
            "tagname",
            "variable",
            "signal",
            "parameter",
            "quantity",
            "title",
            "dbusobjpath",
        ],
    ),
    (
        "address",
        &[
            "address",
            "addr",
            "registeraddress",
            "modbusaddress",
            "startaddress",
            "register",
            "reg",
            "adresse",
        ],
    ),
    ("table", &["table", "registertype", "functioncode", "function", "fc"]),
    ("type", &["datatype", "type", "format", "sizeofvariable", "datentyp"]),
    ("order", &["order", "byteorder"]),
    ("words", &["words", "len", "length", "registers"]),
    ("bit", &["bit"]),
    ("scale", &["scale", "multiplier"]),
    ("divisor", &["divisor", "divider", "divisionfactor"]),
    ("offset", &["offset"]),
    ("scale_factor", &["scalefactor", "sf"]),
    ("invalid", &["invalid"]),
    (AMBIGUOUS, &["factor", "faktor", "gain", "scaling", "scalingfactor"]),
];
const AMBIGUOUS: &str = "factor";
const HEX_ADDRESS: &str = "hex address";
const UNIT_HEADINGS: &[&str] = &["unit", "units", "uom", "engineeringunit", "engineeringunits", "einheit"];
const SCALING_KEYS: &[&str] = &["scale", "divisor", "scale_factor"];
const DECIMAL_KEYS: &[&str] = &["scale", "divisor", "offset"];

pub fn read(item: &Item, context: &mut Context) -> Parsed<Vec<Item>> {
    let source = context.read_sheet(item)?;
    let sheet = Sheet::open(&source, is_header).ok_or_else(|| {
        let error = Place { source: source.clone(), range: 0..0 }
            .error("the map has no header with the columns `name` and `address`");
        error.help("add a line such as name,table,address,type,scale above the registers")
    })?;
    let separator = sheet.separator;
    let keys = read_header(&sheet.header, context)?;
    let unit_at =
        sheet.header.iter().position(|cell| UNIT_HEADINGS.contains(&name_and_note(cell).0.as_str()));
    let mut fields = Vec::new();
    let address_at = keys.iter().position(|key| matches!(key, Some("address" | HEX_ADDRESS))).unwrap_or(0);
    let mut unnamed: Vec<usize> = (0..keys.len()).filter(|at| sheet.header[*at].text.is_empty()).collect();
    for SheetRow { line, cells: row } in sheet {
        refuse_open_quote(&row, separator, &keys)?;
        if row[0].text.starts_with('#') {
            if row.get(address_at).is_some_and(|cell| parse_integer(&cell.text).is_some()) {
                context
                    .warnings
                    .push(row[0].place.error(format!("row {line} starts with `#`, so it is left out")));
            }
            continue;
        }
        unnamed.retain(|at| {
            let cell = row.get(*at).filter(|cell| !cell.text.is_empty());
            context
                .warnings
                .extend(cell.map(|cell| cell.place.error("this column has no heading, and is ignored")));
            cell.is_none()
        });
        let unit_warning = unit_at.and_then(|at| scale_in_unit(row.get(at)?));
        if let Some(field) = read_row(row, &keys, context)? {
            let is_scaled = field.entries()?.iter().any(|entry| SCALING_KEYS.contains(&entry.key.as_str()));
            if !is_scaled {
                context.warnings.extend(unit_warning);
            }
            fields.push(field);
        }
    }
    settle_decimal_marks(&mut fields, separator)?;
    check_offsets(&fields, context)?;
    Ok(fields)
}

/// Manuals often give a register's step as its unit, as in `0.1V` or `x10 W`. weir ignores units.
fn scale_in_unit(unit: &Cell) -> Option<Diagnostic> {
    let text = unit.text.trim_start_matches(['x', 'X', '×', '*', ' ']);
    let length = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',').unwrap_or(text.len());
    let scale = text[..length].replace(',', ".");
    // `1/min` has no scale, and `0-100%` or `0=off` describes the values.
    let is_range = text[length..].trim_start().starts_with(['-', '–', '~', '=', ':', '…']);
    let is_scale = scale.parse().is_ok_and(|scale: f64| scale != 0.0 && scale != 1.0) && !is_range;
    if !is_scale {
        return None;
    }
    let message = format!("the unit `{}` holds a scale, which is not applied", abridged(&unit.text, 64));
    Some(unit.place.error(message).help(format!("put {scale} in a column called `scale`")))
}

/// A cell may span lines, but not lines that look like registers.
fn refuse_open_quote(row: &[Cell], separator: u8, keys: &[Option<&str>]) -> Parsed<()> {
    let is_register = |line: &str| {
        let fits = |(key, cell): (&Option<&str>, &str)| match key {
            Some("address") => Some(parse_integer(cell.trim()).is_some()),
            Some(HEX_ADDRESS) => Some(cell.trim().starts_with(|c: char| c.is_ascii_hexdigit())),
            Some("name") => Some(cell.trim().starts_with(char::is_alphabetic)),
            _ => None,
        };
        let cells = || line.split(char::from(separator));
        cells().count() > 2 && keys.iter().zip(cells()).filter_map(fits).filter(|fits| *fits).count() == 2
    };
    match row.iter().find(|cell| cell.text.split(['\n', '\r']).skip(1).any(is_register)) {
        Some(cell) => Err(cell
            .place
            .error("this cell opens a quote that takes in the rows below")
            .help("close the quote, or remove it")),
        None => Ok(()),
    }
}

/// In SunSpec's sheets, `offset` is a register's position. Added to readings it would go unnoticed.
fn check_offsets(fields: &[Item], context: &mut Context) -> Parsed<()> {
    let cell = |field: &'_ Item, key| {
        let entry = field.entries().ok()?.iter().find(|entry| entry.key == key)?;
        Some((parse_integer(entry.word())?, entry.place.clone()))
    };
    struct Pair {
        distance: i128,
        offset: i128,
        place: Place,
    }
    let pair = |field| {
        let (address, _) = cell(field, "address")?;
        let (offset, place) = cell(field, "offset")?;
        Some(Pair { distance: address.wrapping_sub(offset), offset, place })
    };
    let pairs: Vec<Pair> = fields.iter().filter_map(pair).take(3).collect();
    let rises =
        pairs.windows(2).all(|two| two[0].distance == two[1].distance && two[0].offset != two[1].offset);
    if pairs.len() < 2 || !rises {
        return Ok(());
    }
    let place = &pairs[pairs.len() - 1].place;
    let doubt = place
        .error("`offset` rises with the address here, but weir adds it to each reading")
        .help("if the column holds positions of registers, rename it");
    // With two rows it may be chance.
    if pairs.len() > 2 {
        return Err(doubt);
    }
    context.warnings.push(doubt);
    Ok(())
}

/// A heading's name, and the note in brackets after it.
fn name_and_note(heading: &Cell) -> (String, String) {
    let (name, note) = heading.text.split_once(['(', '[']).unwrap_or((&heading.text, ""));
    (squeezed(name), squeezed(note))
}

fn is_hex(note: &str) -> bool {
    note.contains("hex") && !note.replace("hexadec", "").contains("dec")
}

/// The key that a heading means, and how good a spelling it is.
fn key_of(heading: &Cell) -> Option<(&'static str, usize)> {
    let (name, note) = name_and_note(heading);
    COLUMNS.iter().find_map(|(key, spellings)| {
        let rank = spellings.iter().position(|spelling| *spelling == name)?;
        Some((*key, 2 * rank + usize::from(is_hex(&note))))
    })
}

/// A note such as `(bytes)` may change what a column's numbers mean, so none passes in silence.
fn check_note(key: &str, heading: &Cell, context: &mut Context) -> Parsed<()> {
    let (_, note) = name_and_note(heading);
    let shown = abridged(&heading.text, 64);
    let doubt = heading.place.error(format!("the note in `{shown}` is not followed"));
    let help = match (key, note.as_str()) {
        (_, "" | "dec" | "decimal") | ("words", "words" | "registers") => return Ok(()),
        ("address", note) if is_hex(note) => return Ok(()),
        ("scale", note) if note.contains("div") => return Err(ambiguous_factor(&heading.place, &shown)),
        ("words", note) if note.contains("byte") => {
            return Err(doubt.help("give lengths in registers, which are two bytes each"));
        }
        ("address", _) => "addresses count as the source's `addressing` says, and 0x marks hex",
        ("words", _) => "lengths are in registers",
        ("scale" | "divisor" | "offset", _) => "a reading is raw x scale / divisor + offset",
        _ => return Ok(()),
    };
    context.warnings.push(doubt.help(help));
    Ok(())
}

fn is_header(row: &[Cell]) -> bool {
    ["name", "address"].iter().all(|wanted| row.iter().filter_map(key_of).any(|(key, _)| key == *wanted))
}

/// The key of each column, or `None` where it is ignored.
fn read_header(header: &[Cell], context: &mut Context) -> Parsed<Vec<Option<&'static str>>> {
    let meanings: Vec<_> = header.iter().map(key_of).collect();
    let mut keys = Vec::new();
    for (index, (cell, meaning)) in header.iter().zip(&meanings).enumerate() {
        let is_best = |(key, rank): &(&str, usize)| {
            !meanings.iter().flatten().any(|other| other.0 == *key && other.1 < *rank)
        };
        let key = meaning.filter(is_best).map(|(key, _)| key);
        let heading = abridged(&cell.text, 64);
        if let Some(key) = key {
            check_note(key, cell, context)?;
        }
        match key {
            Some(AMBIGUOUS) => return Err(ambiguous_factor(&cell.place, &heading)),
            Some(key) if meanings[..index].contains(meaning) => {
                return Err(cell.place.error(format!("two columns give the {key}")));
            }
            Some("address") if is_hex(&name_and_note(cell).1) => keys.push(Some(HEX_ADDRESS)),
            None if !heading.is_empty() => {
                let warning = cell.place.error(format!("the column `{heading}` is ignored"));
                context.warnings.push(warning);
                keys.push(None);
            }
            key => keys.push(key),
        }
    }
    while keys.len() > 1 && header[keys.len() - 1].text.is_empty() {
        keys.pop();
    }
    Ok(keys)
}

fn ambiguous_factor(place: &Place, heading: &str) -> Diagnostic {
    let error = place.error(format!("`{heading}` multiplies in some maps and divides in others"));
    error.help("rename the column: `scale` if tenths are given as 0.1, `divisor` if as 10")
}

/// `None` for a row that defines no field.
fn read_row(row: Vec<Cell>, keys: &[Option<&'static str>], context: &mut Context) -> Parsed<Option<Item>> {
    if let Some(extra) = row.iter().skip(keys.len()).find(|cell| !cell.text.is_empty()) {
        let error = extra.place.error("this row has more cells than the header");
        return Err(error.help("put quotes around a cell that holds the separator, as a decimal comma may"));
    }
    let mut filled = row.iter().filter(|cell| !cell.text.is_empty());
    let Some(first) = filled.next() else { return Ok(None) };
    if filled.next().is_none() && parse_integer(&first.text).is_none() {
        context.warnings.push(first.place.error("this line is taken for a heading, and ignored"));
        return Ok(None);
    }
    let place = first.place.clone();
    let cells = keys.iter().zip(row).filter(|(_, cell)| !matches!(cell.text.as_str(), "" | "-" | "–"));
    let mut entries: Vec<Item> =
        cells.filter_map(|(key, cell)| Some(read_cell((*key)?, cell))).collect::<Parsed<_>>()?;
    if entries.iter().any(|entry| entry.key == "type" && squeezed(entry.word()).starts_with("reserved")) {
        return Ok(None);
    }
    let name = entries
        .iter()
        .position(|entry| entry.key == "name")
        .ok_or_else(|| place.error("this row has no name"))?;
    let name = entries.remove(name);
    Ok(Some(Item { key: name.word().into(), key_place: name.place, value: Written::Table(entries), place }))
}

fn read_cell(key: &str, Cell { text, place }: Cell) -> Parsed<Item> {
    let item =
        |key: &str, value| Item { key: key.into(), key_place: place.clone(), value, place: place.clone() };
    // A whole number comes out as 16.0 from some tools.
    let whole = |text: &str| Written::Text(text.strip_suffix(".0").unwrap_or(text).into());
    match key {
        _ if key != "name" && text.starts_with('=') => {
            Err(place.error("this cell holds a formula").help("save its value instead"))
        }
        "scale_factor" if Decimal::parse(&text.replace(',', ".")).is_some() => {
            Err(ambiguous_factor(&place, "a scale factor"))
        }
        "invalid" => Ok(item(
            key,
            Written::List(
                text.split([' ', '|', ';'])
                    .filter(|part| !part.is_empty())
                    .map(|part| item(key, whole(part)))
                    .collect(),
            ),
        )),
        HEX_ADDRESS => Ok(item(
            "address",
            Written::Text(format!(
                "0x{}",
                text.to_lowercase().trim_start_matches("0x").trim_end_matches('h')
            )),
        )),
        "address" | "words" | "bit" => Ok(item(key, whole(&text))),
        "name" => Ok(item(key, Written::Text(text))),
        _ => Ok(item(key, Written::Text(text.replace('−', "-")))),
    }
}

/// Turns decimal commas into points. `1,000` is refused unless the rest of the map shows that its
/// mark is the decimal one.
fn settle_decimal_marks(fields: &mut [Item], separator: u8) -> Parsed<()> {
    let tables = fields.iter_mut().filter_map(|field| {
        if let Written::Table(entries) = &mut field.value { Some(entries) } else { None }
    });
    let numbers: Vec<&mut Item> =
        tables.flatten().filter(|entry| DECIMAL_KEYS.contains(&entry.key.as_str())).collect();
    let may_be_thousands = |text: &str, mark| {
        text.trim_start_matches('-').split_once(mark).is_some_and(|(whole, rest)| {
            (1..=3).contains(&whole.len())
                && !whole.starts_with('0')
                && rest.len() == 3
                && rest.bytes().all(|byte| byte.is_ascii_digit())
        })
    };
    let is_proven = |mark| {
        numbers.iter().any(|number| number.word().contains(mark) && !may_be_thousands(number.word(), mark))
    };
    let has_commas = is_proven(',');
    let has_points = is_proven('.');
    for number in numbers {
        let text = number.word();
        let doubts_comma = may_be_thousands(text, ',') && (has_points || !has_commas);
        let doubts_point = may_be_thousands(text, '.') && (has_commas || (separator == b';' && !has_points));
        if doubts_comma || doubts_point {
            let error =
                number.place.error(format!("`{text}` could have a decimal mark or a thousands separator"));
            return Err(error
                .help("write thousands without a separator, and a fraction with other than three places"));
        }
        number.value = Written::Text(text.replace(',', "."));
    }
    Ok(())
}
