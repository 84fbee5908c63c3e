//! Parquet, a row at a time. Of the file, only one page of each column is in memory.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Error, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::basic::CompressionCodec;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use serde_json::{Value, json};

use super::json::{self, MAX_ROW_VALUES};
use super::window::{MAX_ROW_MIB, check_size};
use super::{Visit, located};
use crate::text;
use crate::workload::folder::DATA_URL;

pub(super) const UNIT: &str = "row";

pub(super) fn read(path: &Path, sampled: bool, visit: Visit) -> Result<()> {
    let place = text::printable(&path.display().to_string());
    let file = File::open(path).with_context(|| format!("cannot read {place}"))?;
    check_size(file.metadata()?.len(), sampled, &place)?;
    let reader = guarded(|| SerializedFileReader::new(file)).map_err(|cause| {
        anyhow!(
            "{place} is not a whole Parquet file: {}\n  help: download it again; a clone without Git LFS holds only a pointer",
            text::printable(&cause.to_string())
        )
    })?;
    reader.metadata().row_groups().iter().try_for_each(check_group).with_context(|| place.clone())?;
    let mut number = 0;
    // The file's own iterator would open a group before it lets go of the last one's pages.
    for index in 0..reader.num_row_groups() {
        let damaged = |number, cause: Error| located(&place, UNIT, number, &cause.context("the file is damaged"));
        let group = guarded(|| reader.get_row_group(index)).map_err(|cause| damaged(number + 1, cause))?;
        let schema = group.metadata().schema_descr_ptr();
        // The rows of a batch keep their pages in memory, and a row may be a book.
        let rows = guarded(|| TreeBuilder::new().with_batch_size(1).as_iter(schema, &*group));
        let mut rows = rows.map_err(|cause| damaged(number + 1, cause))?;
        while let Some(row) = guarded(|| rows.next().transpose()).map_err(|cause| damaged(number + 1, cause))? {
            number += 1;
            let wants_more = json::row(number, value(&Field::Group(row), false)).and_then(&mut *visit);
            if !wants_more.map_err(|cause| located(&place, UNIT, number, &cause))? {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// A row's size is known only once it is in memory, so the limits are held against the mean of a group.
fn check_group(group: &RowGroupMetaData) -> Result<()> {
    use CompressionCodec::{GZIP, SNAPPY, UNCOMPRESSED, ZSTD};
    let rows = group.num_rows().max(1);
    for column in group.columns() {
        let (name, codec) = (text::printable(&column.column_path().string()), column.compression_codec());
        ensure!(
            matches!(codec, UNCOMPRESSED | SNAPPY | GZIP | ZSTD),
            "`{name}` is compressed with {codec:?}\n  help: write the file again with Snappy, Zstandard or gzip"
        );
        ensure!(
            column.num_values() / rows <= MAX_ROW_VALUES as i64
                && column.uncompressed_size() / rows < (MAX_ROW_MIB << 20) as i64,
            "`{name}` is over the limit of {MAX_ROW_MIB} MiB or {MAX_ROW_VALUES} values a row\n  help: drop that column"
        );
    }
    Ok(())
}

/// The items of a list share one type, so each has the keys of all, with nulls that no server expects in a message.
fn value(field: &Field, in_list: bool) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(flag) => json!(flag),
        Field::Str(text) => json!(text),
        Field::Bytes(bytes) => match text::valid_start(bytes.data()) {
            (text, []) => json!(text),
            _ => Value::String(DATA_URL.to_owned() + &STANDARD.encode(bytes.data())),
        },
        Field::TimestampMillis(time) => json!(jiff::Timestamp::from_millisecond(*time).ok()),
        Field::TimestampMicros(time) => json!(jiff::Timestamp::from_microsecond(*time).ok()),
        Field::Date(days) => json!(civil(i64::from(*days).saturating_mul(86_400_000_000)).map(|it| it.date())),
        Field::TimeMillis(time) => json!(civil(1000 * i64::from(*time)).map(|it| it.time())),
        Field::TimeMicros(time) => json!(civil(*time).map(|it| it.time())),
        Field::Int(number) => json!(number),
        Field::Long(number) => json!(number),
        Field::Double(number) => json!(number),
        Field::Group(row) => {
            let is_kept = |key: &str, field: &Field| !in_list || *field != Field::Null || key == "content";
            let kept = row.get_column_iter().filter(|(key, field)| is_kept(key, field));
            kept.map(|(key, field)| (key.clone(), value(field, in_list))).collect()
        }
        Field::ListInternal(list) => list.elements().iter().map(|item| value(item, true)).collect(),
        Field::MapInternal(map) => {
            let name = |key: &Field| if let Field::Str(text) = key { text.clone() } else { key.to_string() };
            map.entries().iter().map(|(key, field)| (name(key), value(field, in_list))).collect()
        }
        // Through its text, a 32-bit 0.7 stays 0.7.
        number => serde_json::from_str(&number.to_string()).unwrap_or_default(),
    }
}

/// The date and the time so many microseconds after the start of 1970.
fn civil(microseconds: i64) -> Option<jiff::civil::DateTime> {
    jiff::Timestamp::from_microsecond(microseconds).ok().map(|time| jiff::tz::Offset::UTC.to_datetime(time))
}

/// The decoder panics on some damaged files, where it should return an error. This makes it one, and prints nothing.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !DECODING.get() {
                print(info);
            }
        }));
    });
    DECODING.set(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    Ok(decoded.map_err(|_| anyhow!("its structure makes no sense"))??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_times_read_as_people_write_them() {
        let fields = [Field::Date(18263), Field::TimeMillis(11_040_000), Field::TimeMicros(11_040_000_000)];
        assert_eq!(fields.map(|field| value(&field, false)), ["2020-01-02", "03:04:00", "03:04:00"]);
    }
}
