use std::sync::Arc;

use ::parquet::basic::Compression;
use ::parquet::data_type::{ByteArray, ByteArrayType};
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use serde_json::json;

use super::questions::{PNG, images};
use super::shapes::{read, read_with, said, sample};
use super::*;

/// The values of a column that are not null, and the definition and repetition level of each place in it.
type Column<'a> = (&'a [&'a [u8]], &'a [i16], &'a [i16]);

const CHATS: &str = "message chats {
    optional group messages (LIST) { repeated group list { required group element {
        required binary role (STRING); required binary content (STRING); optional binary name (STRING);
    } } }
    optional group image { optional binary bytes; }
}";

fn file(schema: &str, compression: Compression, groups: usize, columns: &[Column]) -> Vec<u8> {
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut file =
        SerializedFileWriter::new(Vec::new(), Arc::new(parse_message_type(schema).unwrap()), properties).unwrap();
    for _ in 0..groups {
        let mut group = file.next_row_group().unwrap();
        for (values, definitions, repetitions) in columns {
            let values: Vec<ByteArray> = values.iter().map(|value| value.to_vec().into()).collect();
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<ByteArrayType>().write_batch(&values, Some(definitions), Some(repetitions)).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

/// Each group has a question with its answer, and then a question with an image.
fn chats(compression: Compression, groups: usize) -> Vec<u8> {
    let columns: [Column; 4] = [
        (&[b"user", b"assistant", b"user"], &[2, 2, 2], &[0, 1, 0]),
        (&[b"Q", b"REF", b"R"], &[2, 2, 2], &[0, 1, 0]),
        (&[], &[2, 2, 2], &[0, 1, 0]),
        (&[PNG], &[0, 2], &[0, 0]),
    ];
    file(CHATS, compression, groups, &columns)
}

#[test]
fn lists_structs_and_images_are_read_under_each_compression() {
    let compressions =
        [Compression::SNAPPY, Compression::ZSTD(Default::default()), Compression::GZIP(Default::default())];
    for compression in compressions {
        let (workload, _) = read("a.parquet", chats(compression, 1));
        assert_eq!(said(&workload), "case_1 = u:Q; case_2 = u:R");
        assert_eq!(workload.cases[0].task.unmarked.messages, [json!({"role": "user", "content": "Q"})]);
        assert_eq!((images(&workload.cases[0]).len(), images(&workload.cases[1])), (0, vec![PNG.to_vec()]));
    }
}

#[test]
fn a_sample_takes_the_same_rows_as_from_json_lines() {
    let (parquet, _) = read_with("a.parquet", chats(Compression::SNAPPY, 20), &sample(5), None);
    let (lines, _) = read_with("a.jsonl", r#""Q" "R" "#.repeat(20), &sample(5), None);
    assert_eq!((parquet.cases.len(), said(&parquet)), (5, said(&lines)));
}

#[test]
fn an_error_names_the_row() {
    let schema = "message m { optional binary prompt (STRING); }";
    let bytes = file(schema, Compression::UNCOMPRESSED, 1, &[(&[b"Q", b" "], &[1, 1], &[0, 0])]);
    let error = load_text("a.parquet", bytes, &Plan::default()).unwrap_err().to_string();
    assert!(error.ends_with("a.parquet, row 2: the prompt is empty"), "{error}");
}

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let whole = chats(Compression::UNCOMPRESSED, 1);
    let mut errors = 0;
    for place in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[place] ^= 0x06;
        if let Err(error) = load_text("a.parquet", damaged, &Plan::default()) {
            assert!(error.to_string().contains("a.parquet"), "{error}");
            errors += 1;
        }
    }
    assert!(errors > 0);
}
