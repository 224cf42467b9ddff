//! IDX and token files, imported and in place.

use std::any::Any;

use resview::bytemuck::cast_slice;
use resview::formats::{ArrayFile, Format};
use resview::{Array, Column, DType, MmapResource};

use super::{Folder, assert_refused, batch, defaults, gzip, ragged, read};

/// `[[1, -2], [3, 300]]` as `i16`.
pub const IDX: &[u8] = &[0, 0, 0x0b, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 0xff, 0xfe, 0, 3, 1, 44];

pub fn llmc(magic: u32, version: u32, count: u32, tokens: &[u8]) -> Vec<u8> {
    let mut header = [0u32; 256];
    header[..3].copy_from_slice(&[magic, version, count]);
    [cast_slice(&header), tokens].concat()
}

/// An index over `u16` tokens.
pub fn megatron(lengths: &[i32], boundaries: &[i64]) -> Vec<u8> {
    let pointers: Vec<i64> = (0..lengths.len()).map(|end| 2 * i64::from(lengths[..end].iter().sum::<i32>())).collect();
    let counts = [lengths.len() as u64, boundaries.len() as u64];
    let header = [&b"MMIDIDX\0\0"[..], &1u64.to_le_bytes(), &[8], cast_slice(&counts)].concat();
    [&header[..], cast_slice(lengths), cast_slice(&pointers), cast_slice(boundaries)].concat()
}

/// A safetensors file whose tensors start `skew` bytes past a multiple of 8: `w`, two `f32`, and `b`, a `u8`.
pub fn safetensors(skew: usize) -> Vec<u8> {
    let header = r#"{"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},"b":{"dtype":"U8","shape":[],"data_offsets":[8,9]}}"#;
    let header = format!("{header:0$}", 112 + skew);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), cast_slice(&[1.5f32, -2.0]), &[7]].concat()
}

fn mapped(file: ArrayFile) -> ArrayFile {
    // SAFETY: each test's files are its own, and it does not change them.
    unsafe { file.mapped() }.unwrap()
}

fn is_in_place(array: &Array) -> bool {
    (&**array.bytes().resource() as &dyn Any).is::<MmapResource>()
}

#[test]
fn idx_is_big_endian_and_may_be_gzipped() {
    let expected = Array::from(vec![1i16, -2, 3, 300]).reshape(&[2, 2]).unwrap();
    for (name, contents) in [("t-idx2-short", IDX.to_vec()), ("t-idx2-short.gz", gzip(IDX))] {
        assert_eq!(read(name, &contents, &defaults()).0, batch([("data", Column::new(expected.clone()).unwrap())]));
        let folder = Folder::new();
        assert_eq!(mapped(ArrayFile::open(folder.put(name, contents)).unwrap()).array("data").unwrap(), expected);
    }
    assert_refused("huge", [0, 0, 8, 2, 127, 0, 0, 0, 0, 1, 0, 0], &defaults(), &["the file ends"]);
}

#[test]
fn llmc_shards_join_in_numeric_order() {
    let folder = Folder::new();
    folder.put("shards/train_10.bin", llmc(20_240_801, 7, 1, cast_slice(&[128_000u32])));
    folder.put("shards/train_9.bin", llmc(20_240_801, 7, 2, cast_slice(&[1u32, 2])));
    assert_eq!(folder.rows(&["shards"], &defaults()), batch([("data", vec![1u32, 2, 128_000].into())]));
    assert!(folder.refusal(&["shards"], &defaults().cast("data", DType::U16)).to_string().contains("128000"));
    folder.put("shards/train_11.bin", llmc(20_240_801, 7, 2, cast_slice(&[1u32])));
    assert_eq!(folder.refusal(&["shards"], &defaults()).path(), Some(&*folder.path("shards/train_11.bin")));
}

#[test]
fn bare_tokens_need_their_type() {
    // These start as gzip does.
    let tokens = [0x8b1fu16, 8, 50_256];
    assert_refused("train.bin", cast_slice::<u16, u8>(&[11, 50_256]), &defaults(), &["--dtype"]);
    assert_refused("train.bin", cast_slice::<u16, u8>(&tokens), &defaults().dtype(DType::U32), &["whole number"]);
    assert_refused("train.bin", gzip([1; 64]), &defaults().dtype(DType::U8), &["gunzip"]);
    let found = read("train.bin", cast_slice::<u16, u8>(&tokens), &defaults().dtype(DType::U16)).0;
    assert_eq!(found, batch([("data", tokens.to_vec().into())]));
}

#[test]
fn megatron_keeps_its_documents_and_sentences() {
    let folder = Folder::new();
    folder.put("corpus/text.bin", cast_slice(&[1u16, 2, 3, 4, 5, 6]));
    folder.put("corpus/text.idx", megatron(&[2, 1, 3], &[0, 2, 2, 3]));
    let documents = ragged(&[&[1u16, 2, 3], &[], &[4, 5, 6]]);
    let expected = batch([("data", documents.clone()), ("sequence_lengths", ragged(&[&[2i32, 1], &[], &[3]]))]);
    for names in [&["corpus/text.bin"][..], &["corpus/text.idx"], &["corpus/text.bin", "corpus/text.idx"], &["corpus"]]
    {
        assert_eq!(folder.rows(names, &defaults().force(true)), expected);
    }
    let in_place = mapped(ArrayFile::open(folder.path("corpus/text.idx")).unwrap()).documents().unwrap();
    assert!(in_place == documents && is_in_place(in_place.values()));
    for (lengths, boundaries) in
        [(&[2, 5][..], &[0, 2][..]), (&[2, 3], &[0, 2]), (&[3, 3], &[0, 2, 1]), (&[7, -1], &[0, 2])]
    {
        let index = folder.put("corpus/text.idx", megatron(lengths, boundaries));
        assert_eq!(folder.refusal(&["corpus"], &defaults()).path(), Some(&*index));
    }
}

#[test]
fn arrays_are_views_of_the_file_unless_misaligned() {
    let folder = Folder::new();
    let weights = Array::from(vec![1.5f32, -2.0]).reshape(&[1, 2]).unwrap();
    for skew in [0, 1] {
        let file = ArrayFile::open(folder.put(&format!("{skew}.safetensors"), safetensors(skew))).unwrap();
        assert_eq!((file.format(), file.names().collect::<Vec<_>>()), (Format::Safetensors, vec!["w", "b"]));
        assert_eq!(file.describe("w").unwrap(), (DType::F32, &[1, 2][..]));
        let progress = resview::Progress::new();
        assert_eq!((file.with_progress(&progress).array("w").unwrap(), progress.done()), (weights.clone(), 8));
        progress.cancel();
        assert!(file.with_progress(&progress).array("w").is_err());
        let [w, b] = {
            let file = mapped(file);
            ["w", "b"].map(|name| file.array(name).unwrap())
        };
        assert_eq!((is_in_place(&w), is_in_place(&b), w, b.shape()), (skew == 0, true, weights.clone(), &[][..]));
    }
    let shard = folder.put("shard.bin", llmc(20_240_520, 1, 2, cast_slice(&[5u16, 6])));
    let tokens = mapped(ArrayFile::open(shard).unwrap()).array("data").unwrap();
    assert!(is_in_place(&tokens) && tokens == vec![5u16, 6].into());
}
