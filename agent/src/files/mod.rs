//! Files as people save them: text in any encoding, CSV for every reader of it, and recorded rows in
//! JSON Lines, a JSON array or CSV, from a file or a pipe.

pub mod cells;
pub mod csv;
pub mod encoding;
mod headings;
mod input;
mod objects;
mod table;
mod whole;

use std::path::Path;
use std::time::Duration;

use weir_engine::diagnostic::SourceText;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Text};

pub use self::cells::{Cells, DecimalMark};
use self::encoding::Encoding;
pub use self::headings::{Sampled, name_columns};
use self::input::InputBuffer;
use self::objects::Objects;
use self::table::CsvRows;

/// One line, array element or CSV record may be this long.
const MAX_RECORD_BYTES: usize = 16 << 20;
/// This much is enough to tell a file's format.
const SAMPLE_BYTES: usize = 128 << 10;
/// On a pipe, how long to wait for more lines before settling on a format.
const SAMPLE_PATIENCE: Duration = Duration::from_millis(50);

/// What a user can say about a CSV file that leaves room for doubt.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "CSV input")]
pub struct CsvOptions {
    /// The line that names the columns [default: found from the first lines]
    #[arg(long, value_name = "LINE")]
    header_line: Option<u64>,
    /// Names for the columns of a file that has no header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', conflicts_with = "header_line")]
    columns: Vec<String>,
    /// The decimal mark, for numbers such as 1,234 [default: found from the other numbers]
    #[arg(long, value_enum, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// The encoding of a file with no byte order mark, such as windows-1250 or utf-16le [default: UTF-8, or else windows-1252]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// Columns that the file must have. They tell its header from a title.
    #[arg(skip)]
    known_columns: Vec<Text>,
}

impl CsvOptions {
    /// For a file that is known to have these columns.
    pub fn with_columns(&self, names: &[String]) -> CsvOptions {
        CsvOptions { known_columns: names.iter().map(Text::new).collect(), ..self.clone() }
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or("expected a name such as utf-8 or windows-1252")
}

/// What [`Recording::next`] found.
pub enum Next {
    Row,
    /// A record that is no row, and why.
    Bad(String),
    /// Nothing more has been read yet; [`Recording::fill`] waits for it.
    Drained,
    End,
}

enum Format {
    /// With the size of the sample that was too small to tell.
    Undecided(usize),
    Json(Objects),
    Csv(Box<CsvRows>),
}

/// Reads rows in constant memory.
pub struct Recording {
    /// The path, or "standard input".
    pub name: String,
    input: InputBuffer,
    format: Format,
    options: CsvOptions,
    columns: Columns,
}

impl Recording {
    /// Opens a file or, for `-`, standard input.
    pub fn open(path: &Path, options: &CsvOptions) -> Result<Recording, String> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let input = InputBuffer::open(path, options.encoding)
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        Ok(Recording::new(name, input, options.clone()))
    }

    pub fn of_text(source: &SourceText) -> Recording {
        Recording::new(source.name.clone(), InputBuffer::of_text(&source.text), CsvOptions::default())
    }

    fn new(name: String, input: InputBuffer, options: CsvOptions) -> Recording {
        Recording { name, input, format: Format::Undecided(0), options, columns: Columns::All }
    }

    /// Leaves the other columns out of the rows that follow.
    pub fn keep_only(&mut self, columns: &Columns) {
        self.columns = columns.clone();
        if let Format::Json(objects) = &mut self.format {
            objects.forget_layout();
        }
    }

    /// Decodes the next record into `row`, without waiting. An error means that the rest cannot be read.
    #[inline(always)]
    pub fn next(&mut self, row: &mut Row) -> Result<Next, String> {
        match &mut self.format {
            Format::Json(objects) => Ok(objects.next(&mut self.input, &self.columns, row)),
            Format::Csv(table) => {
                table.next(&mut self.input, &self.columns, row).map_err(|why| format!("{}: {why}", self.name))
            }
            Format::Undecided(tried_bytes) => {
                let tried_bytes = *tried_bytes;
                self.first(tried_bytes, row)
            }
        }
    }

    #[inline(never)]
    fn first(&mut self, tried_bytes: usize, row: &mut Row) -> Result<Next, String> {
        // Each try reads the whole sample again. Waiting for it to double keeps the total cost linear.
        let has_doubled = self.input.unread().len() >= MAX_RECORD_BYTES.min(2 * tried_bytes);
        if !has_doubled && !self.input.at_end && self.input.is_ready(SAMPLE_PATIENCE).unwrap_or(false) {
            return Ok(Next::Drained);
        }
        self.format = self.decide().map_err(|why| format!("{}: {why}", self.name))?;
        if let Format::Undecided(_) = self.format { Ok(Next::Drained) } else { self.next(row) }
    }

    /// What had to be guessed so far.
    pub fn warnings(&self) -> Vec<String> {
        let Format::Csv(table) = &self.format else { return Vec::new() };
        table.guesses().iter().map(|guess| format!("{} {guess}", self.name)).collect()
    }

    /// Waits for more input, but no longer than `patience` if that is given.
    pub fn fill(&mut self, patience: Option<Duration>) -> Result<(), String> {
        self.input.fill(patience).map_err(|error| format!("cannot read {}: {error}", self.name))
    }

    /// The line on which the latest record starts.
    pub fn line(&self) -> u64 {
        match &self.format {
            Format::Json(objects) => objects.line,
            Format::Csv(table) => table.line(),
            Format::Undecided(_) => 0,
        }
    }

    /// The bytes read so far and, for a file, its size.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.input.position(), self.input.file_bytes)
    }

    fn decide(&self) -> Result<Format, String> {
        let sample = self.input.unread();
        let kinds: [(&[u8], _); 3] = [
            (b"\x1f\x8b", "it is compressed; pipe it through zcat"),
            (b"PK\x03\x04", "it is a zip archive or a workbook; save the sheet as CSV"),
            (b"\xd0\xcf\x11\xe0", "it is an old Excel workbook; save the sheet as CSV"),
        ];
        if let Some((_, advice)) = kinds.iter().find(|(magic, _)| sample.starts_with(magic)) {
            return Err((*advice).into());
        }
        let is_whole = self.input.at_end || sample.len() >= MAX_RECORD_BYTES;
        if let Some(objects) = Objects::recognise(sample, is_whole) {
            return Ok(Format::Json(objects));
        }
        let table = CsvRows::recognise(&self.input, &self.options)?;
        Ok(table.map_or(Format::Undecided(sample.len()), |table| Format::Csv(table.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use weir_engine::json;

    fn read(bytes: &[u8]) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let mut recording = Recording::open(file.path(), &CsvOptions::default())?;
        let mut row = Row::new();
        let mut found = Vec::new();
        loop {
            match recording.next(&mut row)? {
                Next::Row => {
                    let mut text = Vec::new();
                    json::write_row(&mut text, &row);
                    found.push(String::from_utf8(text).unwrap());
                }
                Next::Bad(why) => found.push(format!("line {}: {why}", recording.line())),
                Next::Drained => recording.fill(None)?,
                Next::End => return Ok(found),
            }
        }
    }

    #[test]
    fn every_way_of_saving_gives_the_same_rows() {
        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let want = [r#"{"dev":"pümp","v":1234.5}"#, r#"{"dev":"007","v":-2}"#];
        let files: [&[u8]; 16] = [
            "dev,v\npümp,１２３４．５\n007,－２".as_bytes(),
            "dev,v\npümp,1234.5\n007,-2".as_bytes(),
            "\u{feff}dev,v\r\npümp,1234.5\r\n\r\n007,-2\r\n".as_bytes(),
            "dev,v\rpümp,1234.5\r007,-2\r".as_bytes(),
            "Export of line 3;;\n;;\ndev;v;\npümp;1.234,5;\n007;-2;\n;;\n".as_bytes(),
            "sep=;\ndev;v\npümp;1234,5\n007;−2\n".as_bytes(),
            "# note\n\"dev\", \"v\"\n\"pümp\",\"1,234.5\"\n\"007\", \"-2\"\n".as_bytes(),
            "Site:,North\ndev,v\npümp,+1234.50\ndev,v\n007,-2\n".as_bytes(),
            b"dev\tv\np\xfcmp\t1234,5\n007\t-2\n",
            utf16("\u{feff}dev\tv\r\npümp\t1234.5\r\n007\t-2\r\n").leak(),
            "{\"dev\":\"pümp\",\"v\":1234.5}\n{\"dev\":\"007\",\"v\":-2}".as_bytes(),
            "\u{feff}\r\n{\"dev\":\"pümp\",\"v\":1234.5}\r\n\r\n{\"dev\":\"007\",\"v\":-2}\r\n".as_bytes(),
            "{\"dev\":\"pümp\",\"v\":1234.5}\r{\"dev\":\"007\",\"v\":-2}\r".as_bytes(),
            "[{\"dev\":\"pümp\",\"v\":1234.5},\n {\"dev\":\"007\",\"v\":-2}]".as_bytes(),
            "{\n \"dev\": \"pümp\",\n \"v\": 1234.5\n}\n{\n \"dev\": \"007\",\n \"v\": -2\n}\n".as_bytes(),
            utf16("\u{feff}{\"dev\":\"pümp\",\"v\":1234.5}\r\n{\"dev\":\"007\",\"v\":-2}\r\n").leak(),
        ];
        for file in files {
            assert_eq!(read(file).unwrap(), want, "{}", String::from_utf8_lossy(file));
        }
    }

    #[test]
    fn lines_that_change_their_layout_keep_their_values_and_numbers() {
        let mut random = fastrand::Rng::with_seed(5);
        for ending in ["\n", "\r\n", "\r"] {
            let mut file = String::new();
            let mut want = Vec::new();
            let mut names = ["a", "b"];
            for line in 1..5000 {
                let good = format!(r#"{{"{}":{line},"{}":"x{line}"}}"#, names[0], names[1]);
                let (text, found) = match if line == 1 { 99 } else { random.u8(..100) } {
                    0 => (String::new(), None),
                    1 => (r#"{"a":"#.into(), Some(format!("line {line}: the JSON is cut short at byte 6"))),
                    2 => (r#"{"b":1}"#.into(), Some(r#"{"b":1}"#.into())),
                    _ => (good.clone(), Some(good)),
                };
                if random.u8(..100) == 0 {
                    names.reverse();
                }
                file += &(text + ending);
                want.extend(found);
            }
            assert_eq!(read(file.as_bytes()).unwrap(), want);
        }
    }

    #[test]
    fn an_unnamed_first_column_shifts_nothing() {
        for file in ["\"a\",\"b\"\n\"1\",5,6\n", ",a,b\n1,5,6\n"] {
            assert_eq!(read(file.as_bytes()).unwrap(), [r#"{"column_1":1,"a":5,"b":6}"#]);
        }
    }

    #[test]
    fn a_bad_record_is_named_by_its_line_and_the_rest_goes_on() {
        assert_eq!(
            read(b"\"v\":0}\n{\"v\":1}\r\n{\"v\":\n\n{\"v\":2}\n").unwrap(),
            [
                "line 1: expected a JSON object at byte 1",
                r#"{"v":1}"#,
                "line 3: the JSON is cut short at byte 6",
                r#"{"v":2}"#
            ]
        );
        assert_eq!(
            read(b"[{\"v\":1},\n7,\n{\"v\":2}").unwrap()[1..3],
            ["line 2: expected a JSON object at byte 1", r#"{"v":2}"#]
        );
        let rows = read(b"a,b\r\n1,2\r\n\r\n3,4,5\r\n6,\"1,234\"\r\n7,8\r\n").unwrap();
        assert!(
            rows[1].starts_with("line 4: the header has 2 cells, and it has 3")
                && rows[2].starts_with("line 5:")
                && rows[2].contains("--decimal"),
            "{rows:?}"
        );
        assert_eq!(rows[3], r#"{"a":7,"b":8}"#);
    }

    #[test]
    fn units_and_totals_are_not_readings() {
        let rows = read("time,temp\n-,°C\n1,20\n2,3.5-\nTotal,16.5\n".as_bytes()).unwrap();
        assert!(rows[0].contains("units") && rows[3].contains("totals"), "{rows:?}");
        assert_eq!(rows[1..3], [r#"{"time":1,"temp":20}"#, r#"{"time":2,"temp":-3.5}"#]);
        assert_eq!(read(b"name,kwh\nhall,3\ntotal,9\n").unwrap()[1], r#"{"name":"total","kwh":9}"#);
    }

    #[test]
    fn a_loggers_headings_are_no_readings_even_where_files_were_joined() {
        let logger = "TOA5,Mill,CR6,812,CR6.Std,CPU:a.CR6,4410,Hourly\nat,n,level\nTS,RN,m\n,,Avg\n\
            2026-01-05 10:00:00,1,0.5\n";
        let inverter = ",Roof,Roof\n,300123,300123\n,n,level\n,Counter,Analog\ndd.MM.yyyy,[1],[m]\n\
            05.01.2026 10:00,1,0.5\n";
        for file in [logger, inverter] {
            let found = read(file.repeat(2).as_bytes()).unwrap();
            let (rows, reports): (Vec<_>, Vec<_>) = found.iter().partition(|line| line.starts_with('{'));
            assert!(
                rows.len() == 2 && rows.iter().all(|row| row.ends_with(r#""n":1,"level":0.5}"#)),
                "{found:?}"
            );
            assert!(reports.len() == 4 && reports.iter().all(|report| report.contains("units")), "{found:?}");
        }
    }

    #[test]
    fn a_header_that_changes_starts_a_new_table() {
        let file = b"n,a,b\n1,10,20\n\nn,b,a\n2,21,11\nn,a,b\n3,12,22\n";
        let rows = [r#"{"n":1,"a":10,"b":20}"#, r#"{"n":2,"b":21,"a":11}"#, r#"{"n":3,"a":12,"b":22}"#];
        assert_eq!(read(file).unwrap(), rows);
    }

    #[test]
    fn a_preamble_and_a_footer_are_no_readings() {
        let rows = read(b"Logger,T 175\nSerial,4123\n\nat,t\n2026-03-01 00:00,1.5\n").unwrap();
        assert_eq!(rows, [r#"{"at":"2026-03-01 00:00","t":1.5}"#]);
        let rows = read(b"n,a,b\n,kW,kW\n1,2,3\n4,5,6\nEnd of report,,\n").unwrap();
        assert_eq!(rows[1..3], [r#"{"n":1,"a":2,"b":3}"#, r#"{"n":4,"a":5,"b":6}"#]);
        assert!(rows[0].contains("units") && rows[3].contains("only a text"), "{rows:?}");
    }

    #[test]
    fn a_long_identifier_keeps_its_digits() {
        let rows =
            read(b"n,eui,sim,big\n1,7076050000001E12,89490200001234567891,18446744073709551615\n").unwrap();
        let row =
            r#"{"n":1,"eui":"7076050000001E12","sim":"89490200001234567891","big":18446744073709551615}"#;
        assert_eq!(rows, [row]);
    }

    #[test]
    fn merged_cells_above_the_header_name_no_columns() {
        assert_eq!(read(b"Place,,Values\nn,room,kw\n1,lab,2\n").unwrap(), [r#"{"n":1,"room":"lab","kw":2}"#]);
        // A header may leave a column without a name.
        let rows = read(b"n,,kw\n-,,kW\n1,lab,2\n").unwrap();
        assert_eq!(rows.last().unwrap(), r#"{"n":1,"column_2":"lab","kw":2}"#);
    }

    #[test]
    fn a_first_row_that_lacks_its_time_or_its_number_is_still_a_row() {
        assert_eq!(read(b"at,a,b\n,1,2\n2026-01-05,3,4\n").unwrap()[0], r#"{"a":1,"b":2}"#);
        assert_eq!(read(b"dev,v\npump,off\nfan,3\n").unwrap()[0], r#"{"dev":"pump","v":"off"}"#);
    }

    #[test]
    fn each_annotated_table_has_its_own_header() {
        let file = b"#datatype,long,double\n,table,t\n,0,20.5\n\n#datatype,long,string,long\n,table,room,rh\n,1,lab,44\n";
        assert_eq!(read(file).unwrap(), [r#"{"table":0,"t":20.5}"#, r#"{"table":1,"room":"lab","rh":44}"#]);
        assert_eq!(read(b"#site,north\ndev,v\n#1 pump,3\n").unwrap(), [r##"{"dev":"#1 pump","v":3}"##]);
    }

    #[test]
    fn an_object_may_run_over_lines_but_a_cut_one_takes_no_other_with_it() {
        let file = b"{\"v\":1}\n{ \"v\":\r\n  [\n  {}] }\n{\"v\":[\n{\"v\":3}\n{\"v\":\"x\n{\n\"v\":4\n}";
        let found = read(file).unwrap();
        assert_eq!(
            [&found[0], &found[1], &found[3], &found[5]],
            [r#"{"v":1}"#, r#"{"v":[{}]}"#, r#"{"v":3}"#, r#"{"v":4}"#]
        );
        assert!(found[2].starts_with("line 5:") && found[4].starts_with("line 7:"), "{found:?}");
    }

    #[test]
    fn the_encoding_is_settled_by_the_first_text_that_shows_it() {
        let ascii = "dev,v\n".to_string() + &"a,1\n".repeat(SAMPLE_BYTES);
        let late = read(&[ascii.as_bytes(), b"K\xfcche,2\n"].concat()).unwrap();
        assert_eq!(late.last().unwrap(), r#"{"dev":"Küche","v":2}"#);
        let mixed = read(&[ascii.replacen('a', "ü", 1).as_bytes(), b"K\xfcche,2\n"].concat()).unwrap();
        assert!(mixed.last().unwrap().contains("`dev` is not UTF-8"));
    }

    #[test]
    fn an_open_quote_is_named() {
        let file = "a,b\n1,\"x\n".to_string() + &"2,y\n".repeat(SAMPLE_BYTES);
        assert_eq!(
            read(file.as_bytes()).unwrap(),
            ["line 2: a quote is never closed, so the rest of the file is one cell"]
        );
    }

    #[test]
    fn what_cannot_be_read_is_explained() {
        assert!(read(b"1,2\n3,4\n").unwrap_err().contains("--columns"));
        assert!(read(b"\x1f\x8b\x08\x00").unwrap_err().contains("zcat"));
        assert_eq!(read(b"").unwrap(), [""; 0]);
    }
}
