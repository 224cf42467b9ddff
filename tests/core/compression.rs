//! Compressed files give what plain ones do, through every reader, and their damage is caught.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use resview::dataset::{Compression, IoMode, OpenOptions, ScanOptions, WriteOptions};
use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{Array, Batch, Column, DType, Dataset, ErrorKind, Progress, RefResourceView, Writer};

use crate::common::patterns::Pattern;
use crate::common::{MODES, join, open, random_batch, random_schema, scratch};

const CODECS: &[Compression] = &[
    Compression::Ans,
    #[cfg(feature = "zstd")]
    Compression::Zstd,
];

const STRIPE_BYTES: usize = 4 << 20;

fn array(pattern: Pattern, dtype: DType, shape: &[usize]) -> Array {
    let bytes = pattern.bytes(&mut Rng::with_seed(1), dtype.size(), shape.iter().product());
    Array::from_bytes(RefResourceView::copy_of(&bytes).unwrap(), dtype, shape).unwrap()
}

fn write(path: &Path, options: &WriteOptions, fill: impl FnOnce(&mut Writer) -> resview::Result<()>) -> Dataset {
    let mut writer = Writer::create_with(path, options).unwrap();
    fill(&mut writer).unwrap();
    writer.finish().unwrap();
    Dataset::open(path).unwrap()
}

fn with(codec: Compression) -> WriteOptions {
    WriteOptions::new().compression(codec)
}

/// Pixels, ragged tokens and a label.
fn table(rows: usize) -> Batch {
    let offsets: Vec<u64> = (0..=rows as u64).map(|row| 10 * row + row % 7).collect();
    let tokens = array(Pattern::Tokens, DType::U16, &[offsets[rows] as usize]);
    Batch::new([
        ("image", Column::new(array(Pattern::AllSymbols, DType::U8, &[rows, 99])).unwrap()),
        ("tokens", Column::new(tokens).unwrap().nest(offsets).unwrap()),
        ("label", Column::new(array(Pattern::Walk, DType::I64, &[rows])).unwrap()),
    ])
    .unwrap()
}

#[test]
fn every_element_type_comes_back_to_the_bit() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let dtypes = DType::BUILT_IN.iter().copied().chain([DType::Struct(3), DType::Struct(12), DType::Struct(24)]);
    for (dtype, &codec) in dtypes.flat_map(|dtype| CODECS.iter().map(move |codec| (dtype, codec))) {
        let cases = Pattern::ALL.into_iter().flat_map(|pattern| [0, 1, 77, 3001].map(|len| (pattern, len)));
        let arrays: Vec<_> =
            cases.map(|(pattern, len)| (format!("{pattern:?} {len}"), array(pattern, dtype, &[len]))).collect();
        let long = arrays.iter().filter(|(_, array)| array.shape() == [3001]);
        let rows = Batch::new(long.map(|(name, array)| (&name[..], Column::new(array.clone()).unwrap()))).unwrap();
        let dataset = write(&path, &with(codec), |writer| {
            arrays.iter().try_for_each(|(name, array)| writer.write_array(name, array))?;
            writer.write(&rows)
        });
        dataset.verify().unwrap();
        let read = dataset.read(..).unwrap();
        for (name, array) in &arrays {
            assert!(dataset.array(name).unwrap().bytes()[..] == array.bytes()[..], "{codec} {dtype} {name}");
            assert!(read.column(name).ok().is_none_or(|column| column.values().bytes()[..] == array.bytes()[..]));
        }
        for (pattern, footprint) in Pattern::ALL.into_iter().zip(dataset.footprints().unwrap().unwrap()) {
            match pattern {
                Pattern::Noise => assert_eq!((footprint.codecs(), footprint.ratio()), (&[][..], 1.0)),
                Pattern::OneSymbol | Pattern::VeryRare => {
                    assert!(footprint.codecs() == [codec] && footprint.ratio() > 5.0)
                }
                _ => {}
            }
        }
    }
}

#[test]
fn any_schema_reads_the_same_in_every_mode() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let schema = random_schema(rng);
        // Random values do not shrink until they repeat.
        let rows = join(&vec![random_batch(rng, &schema, 30); 40]);
        let codec = CODECS[seed as usize % CODECS.len()];
        write(&path, &with(codec).page_bytes(rng.usize(20_000..400_000)), |writer| writer.write(&rows));
        for io in MODES {
            let dataset = open(&path, io).unwrap();
            dataset.verify().unwrap();
            assert_eq!(dataset.read(..).unwrap(), rows);
            let row = rng.usize(..1199);
            assert_eq!(dataset.take(&[row as u64, row as u64 + 1]).unwrap(), rows.slice(row..row + 2).unwrap());
        }
    }
}

#[test]
fn ranges_picks_scans_and_derived_datasets_equal_the_plain_file() {
    let directory = scratch();
    let rows = table(9000);
    let make = |codec: Compression| {
        let path = directory.path().join(codec.name());
        write(&path, &with(codec).page_bytes(400_000), |writer| writer.write(&rows));
        path
    };
    let plain = Dataset::open(make(Compression::None)).unwrap();
    let rng = &mut Rng::with_seed(3);
    for path in CODECS.iter().map(|&codec| make(codec)) {
        for io in MODES {
            let dataset = open(&path, io).unwrap();
            assert!(dataset.stored_bytes() < plain.stored_bytes() * 2 / 3);
            for len in [1, 2, 170, 5000] {
                let start = rng.u64(..9000 - len);
                assert_eq!(dataset.read(start..start + len).unwrap(), plain.read(start..start + len).unwrap());
            }
            // Some come twice, and many share a frame.
            let picks: Vec<u64> = (0..300).map(|_| rng.u64(2500..4000)).chain([8999, 0, 8999]).collect();
            assert_eq!(dataset.take(&picks).unwrap(), plain.take(&picks).unwrap());
            let pages: Vec<Batch> = dataset.scan(&ScanOptions::new()).unwrap().map(Result::unwrap).collect();
            assert_eq!(join(&pages), rows);
            let derive =
                |source: &Dataset| Dataset::concat(&[source.clone(), plain.clone()]).unwrap().read(8990..9010).unwrap();
            assert_eq!(derive(&dataset), derive(&plain));
        }
    }
}

#[test]
fn the_row_order_does_not_depend_on_the_codec() {
    let directory = scratch();
    let rows = table(4000);
    let epochs = |codec: Compression| {
        let path = directory.path().join(codec.name());
        let dataset = write(&path, &with(codec).page_bytes(200_000), |writer| writer.write(&rows));
        let options = LoaderOptions::new(500).seed(5);
        let in_chunks = options.clone().chunk_bytes(30_000).lanes(4);
        let all = [options.clone().shuffle(Shuffle::None), options.shuffle(Shuffle::Full), in_chunks];
        let epoch =
            |options| Loader::new(&dataset, &options).unwrap().batches().map(Result::unwrap).collect::<Vec<_>>();
        (dataset.id(), all.map(epoch))
    };
    let (plain_id, plain) = epochs(Compression::None);
    assert!(plain[0] != plain[1] && plain[1] != plain[2]);
    for (id, batches) in CODECS.iter().map(|&codec| epochs(codec)) {
        assert!(id != plain_id && batches == plain);
    }
}

#[test]
fn arrays_and_pages_of_several_stripes_do_not_depend_on_how_they_arrive() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let len = 2 * STRIPE_BYTES + 1000;
    let sparse: Vec<u8> = (0..len).map(|index| if index % 4099 == 0 { (index / 4099) as u8 } else { 0 }).collect();
    let matrix = Array::from(sparse.clone()).reshape(&[len / 8, 8]).unwrap();
    for &codec in CODECS {
        let progress = Progress::new();
        let in_pieces = |piece: usize| {
            let fill = |writer: &mut Writer| {
                writer.write_array_with("a", DType::U64, &[len / 8], |sink| {
                    sparse.chunks(piece).try_for_each(|piece| sink.write(piece))
                })
            };
            write(&path, &with(codec).progress(&progress), fill)
        };
        let dataset = in_pieces(len);
        assert_eq!(progress.done(), len as u64);
        assert_eq!(dataset.id(), in_pieces(1_000_003).id());
        assert!(dataset.array("a").unwrap().bytes()[..] == sparse[..] && dataset.stored_bytes() < len as u64 / 20);
        let checked = Progress::new();
        dataset.with_progress(&checked).verify().unwrap();
        assert_eq!(checked.done(), dataset.stored_bytes());

        let rows = Batch::new([("x", Column::new(matrix.clone()).unwrap())]).unwrap();
        let dataset = write(&path, &with(codec).page_bytes(len), |writer| writer.write(&rows));
        let edge = STRIPE_BYTES / 8;
        for range in [edge - 600..edge + 600, 2 * edge..len / 8, 3..4] {
            assert_eq!(dataset.read(range.start as u64..range.end as u64).unwrap(), rows.slice(range).unwrap());
        }
        let overlapping = [edge - 1, edge, edge - 1, edge, edge + 512, 0].map(|row| row as u64);
        let expected = join(&overlapping.map(|row| rows.slice(row as usize..=row as usize).unwrap()));
        assert_eq!(dataset.take(&overlapping).unwrap(), expected);
    }
}

#[test]
fn what_shrinks_by_under_a_twentieth_is_stored_plain() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    // 230 values take 7.85 bits of a byte, and 160 take 7.32.
    for (values, is_compressed) in [(230, false), (160, true)] {
        let mut rng = Rng::with_seed(0);
        let array = Array::from(Vec::from_iter((0..100_001).map(|_| rng.u8(..values))));
        let rows = Batch::new([("x", Column::new(array.clone()).unwrap())]).unwrap();
        let dataset =
            write(&path, &with(Compression::Ans), |writer| writer.write(&rows).and(writer.write_array("a", &array)));
        assert_eq!(!dataset.footprints().unwrap().unwrap()[0].codecs().is_empty(), is_compressed);
        assert_eq!(!dataset.array_info("a").unwrap().unwrap().footprint().codecs().is_empty(), is_compressed);
        assert_eq!(dataset.array("a").unwrap(), array);
    }
}

#[test]
fn a_codec_goes_by_name_and_only_plain_columns_are_views() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let rows = table(2000);
    let options =
        with(Compression::Ans).compression_of("image", Compression::None).compression_of("raw", Compression::None);
    let weights = array(Pattern::Weights, DType::BF16, &[5000]);
    let fill = |writer: &mut Writer| {
        ["raw.w", "rawest"].into_iter().try_for_each(|name| writer.write_array(name, &weights))?;
        writer.write(&rows)
    };
    let dataset = write(&path, &options, fill);
    let arrays = dataset.arrays().unwrap();
    let all =
        dataset.footprints().unwrap().unwrap().into_iter().chain(arrays.iter().map(|info| info.footprint().clone()));
    assert_eq!(Vec::from_iter(all.map(|footprint| footprint.codecs().len())), [0, 1, 1, 0, 1]);

    let mapped = open(&path, IoMode::Mmap).unwrap();
    let [first, second] = [0, 1].map(|_| mapped.read(..).unwrap());
    let is_shared = |name| {
        first.column(name).unwrap().values().bytes().as_ptr() == second.column(name).unwrap().values().bytes().as_ptr()
    };
    assert!(first == rows && is_shared("image") && !is_shared("label"));

    let mut writer = Writer::create_with(&path, &options.compression_of("imag", Compression::Ans)).unwrap();
    fill(&mut writer).unwrap();
    let error = writer.finish().unwrap_err();
    assert!(error.kind() == ErrorKind::UnknownName && error.to_string().contains("\"imag\""), "{error}");
    assert_eq!(Dataset::open(&path).unwrap().id(), dataset.id());
}

fn small_file(path: &Path, codec: Compression) -> (Vec<u8>, Batch, Array) {
    let rows = Batch::new([("x", Column::new(array(Pattern::OddFloats, DType::F32, &[300])).unwrap())]).unwrap();
    let steps = array(Pattern::VeryRare, DType::U16, &[1000]);
    let dataset =
        write(path, &with(codec).page_bytes(1200), |writer| writer.write(&rows).and(writer.write_array("a", &steps)));
    assert_eq!(dataset.footprints().unwrap().unwrap()[0].codecs(), [codec]);
    (fs::read(path).unwrap(), rows, steps)
}

#[test]
fn every_cut_and_every_changed_byte_is_an_error() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    for &codec in CODECS {
        let (bytes, rows, steps) = small_file(&path, codec);
        for position in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[position] ^= 1 << (position % 8);
            for damaged in [&bytes[..position], &changed] {
                fs::write(&path, damaged).unwrap();
                let dataset = open(&path, MODES[position % MODES.len()]);
                let error = dataset.clone().and_then(|dataset| dataset.verify()).unwrap_err();
                assert!(error.path() == Some(&path) && error.offset().is_some(), "{position}: {error}");
                let Ok(dataset) = dataset else { continue };
                let is_right = [
                    dataset.read(..).map(|read| read == rows),
                    dataset.take(&[7]).map(|read| read == rows.slice(7..8).unwrap()),
                    dataset.array("a").map(|read| read == steps),
                ];
                // Checksums come before any decoder.
                assert!(
                    is_right.into_iter().all(|read| read.unwrap_or_else(|error| error.kind() == ErrorKind::Checksum))
                );
            }
        }
    }
}

#[test]
fn damage_in_a_frame_spares_the_others_and_is_found_in_every_pass() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let rows = Batch::new([("x", Column::new(array(Pattern::AllSymbols, DType::U8, &[1000, 500])).unwrap())]).unwrap();
    for &codec in CODECS {
        let dataset = write(&path, &with(codec), |writer| writer.write(&rows));
        let read = |row: usize| dataset.take(&[row as u64]).map(|read| read == rows.slice(row..=row).unwrap());
        assert!(read(500).unwrap());
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&path, bytes).unwrap();
        let error = read(500).unwrap_err();
        assert_eq!((error.kind(), error.column(), error.page()), (ErrorKind::Checksum, Some("x"), Some(0)));
        assert!(read(0).unwrap() && read(999).unwrap());
    }
}

/// With checksums off, the decoders see the lies. The allocator of these tests refuses what a lie would ask for.
#[test]
fn a_frame_that_claims_more_than_its_page_holds_is_refused() {
    const PAYLOAD: usize = 64;
    const FRAME_END: usize = PAYLOAD + 8;
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let refusal = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let error = Dataset::open_with(&path, &OpenOptions::new().checksums(false)).unwrap().read(..).unwrap_err();
        assert_eq!((error.kind(), error.column(), error.page()), (ErrorKind::Malformed, Some("x"), Some(0)), "{error}");
        error.to_string()
    };
    for &codec in CODECS {
        let (bytes, ..) = small_file(&path, codec);
        let with_bytes =
            |position: usize, lie: &[u8]| [&bytes[..position], lie, &bytes[position + lie.len()..]].concat();
        assert!(refusal(&with_bytes(PAYLOAD, &[0xff; 4])).contains("cannot have a head of 4294967295"));
        assert!(refusal(&with_bytes(PAYLOAD + 4, &[40])).contains("2^40 bytes"));
        assert!(refusal(&with_bytes(FRAME_END, &[0xfe; 4])).contains("up to the end of their stripe"));
        if codec == Compression::Zstd {
            // The magic number, a descriptor of one segment with a size of 8 bytes, and 1 TiB.
            let header = [&[0x28, 0xb5, 0x2f, 0xfd, 0xe0][..], &(1u64 << 40).to_le_bytes()].concat();
            assert!(refusal(&with_bytes(FRAME_END + 4, &header)).contains("does not decode to 1200 bytes"));
        }

        let index = usize::from_le_bytes(*bytes[bytes.len() - 40..].first_chunk().unwrap());
        let decoded_bytes = index + bytes[index..].windows(8).position(|word| word == 1200u64.to_le_bytes()).unwrap();
        let mut lying = with_bytes(decoded_bytes, &(1u64 << 40).to_le_bytes());
        let end = bytes.len() - 44;
        let checksum = crc32fast::hash(&lying[index..end]);
        lying[end..end + 4].copy_from_slice(&checksum.to_le_bytes());
        assert!(refusal(&lying).contains("cannot decode to 1099511627776"));
    }
}
