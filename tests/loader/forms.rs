//! Token windows, padding and conversion.

use fastrand::Rng;
use resview::compute::Scaling;
use resview::dataset::IoMode;
use resview::loader::{LastBatch, Loader, LoaderOptions, Padding, Shuffle};
use resview::{Array, Batch, Bool, Column, DType, ErrorKind};

use crate::cases::{Stored, epoch, options_for, random_order, row_numbers};
use crate::{common, reference};

#[test]
fn token_windows_run_across_rows_and_pages() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut stored = Stored::ragged((0..rng.u64(..60)).map(|row| row % 5 * (row % 23)), rng.usize(30..400));
        let tokens = stored.data.values::<u16>("x").unwrap();
        if rng.bool() {
            stored = Stored::new(Batch::new([("x", tokens.clone().into())]).unwrap(), rng.usize(30..400));
        }
        let (len, stride, order) = (rng.usize(1..150), rng.usize(1..40), random_order(rng));
        let options = options_for(order, 5).token_windows("x", len, stride);
        let batches = epoch(&mut Loader::new(&stored.open(rng.choice(common::MODES).unwrap()), &options).unwrap());

        let windows: Vec<&[u16]> = tokens.windows(len).step_by(stride).collect();
        let expected =
            reference::steps(&order.epoch(&vec![2 * stride as u64; windows.len()], 0), 5, 1, LastBatch::Keep);
        assert_eq!(batches.len(), expected.len(), "seed {seed}");
        for (batch, step) in batches.iter().zip(expected) {
            let wanted: Vec<&[u16]> = step[0].iter().map(|&(row, _)| windows[row as usize]).collect();
            assert_eq!(batch.column("x").unwrap().values().shape(), [wanted.len(), len], "seed {seed}");
            assert_eq!(batch.values::<u16>("x").unwrap()[..], wanted.concat(), "seed {seed}");
        }
    }
}

#[test]
fn padding_fills_and_gives_lengths() {
    let stored = Stored::ragged((0..200).map(|row| row * 31 % 17), 300);
    let lists = stored.data.column("x").unwrap();
    let paddings = [(Padding::longest(), None), (Padding::to(16), Some(16)), (Padding::truncating(5), Some(5))];
    for ((padding, width), io) in paddings.into_iter().flat_map(|case| common::MODES.map(|io| (case.clone(), io))) {
        let options = LoaderOptions::new(7).chunk_bytes(100).lanes(4).row_numbers(true).pad("x", padding.fill(300));
        for batch in epoch(&mut Loader::new(&stored.open(io), &options).unwrap()) {
            let list = |row| lists.row(row as usize).unwrap().values().view::<u16>().unwrap().to_vec();
            let mut rows: Vec<Vec<u16>> = row_numbers(&batch).into_iter().map(list).collect();
            let width = width.unwrap_or(rows.iter().map(Vec::len).max().unwrap());
            let lengths: Vec<i64> = rows.iter().map(|row| row.len().min(width) as i64).collect();
            rows.iter_mut().for_each(|row| row.resize(width, 300));
            assert_eq!(batch.column("x").unwrap().values().shape(), [rows.len(), width]);
            assert_eq!(batch.values::<u16>("x").unwrap()[..], rows.concat());
            assert_eq!(batch.values::<i64>("x_length").unwrap()[..], lengths);
        }
    }
}

#[test]
fn a_list_that_passes_the_width_is_named() {
    let stored = Stored::ragged([1, 2, 9, 3], 1000);
    let options = LoaderOptions::new(2).shuffle(Shuffle::None).pad("x", Padding::to(4));
    let mut loader = Loader::new(&stored.open(IoMode::Auto), &options).unwrap();
    assert_eq!(loader.next_batch().unwrap().unwrap().rows(), 2);
    let error = loader.next_batch().unwrap_err();
    assert!(error.to_string().contains("column \"x\": row 2 has 9 items, more than the padded width of 4"), "{error}");
}

#[test]
fn conversion_scales_keeps_missing_values_and_refuses_misfits() {
    let pixels = Column::new(Array::from(vec![0u8, 51, 102, 255, 7, 7]).reshape(&[3, 2]).unwrap()).unwrap();
    let pixels = pixels.with_validity(vec![Bool::TRUE, Bool::TRUE, Bool::FALSE]).unwrap();
    let tokens = Column::ragged(vec![65_535u16, 1, 2], vec![0, 1, 1, 3]).unwrap();
    let stored = Stored::new(Batch::new([("pixels", pixels), ("tokens", tokens)]).unwrap(), 1000);
    let (dataset, options) = (stored.open(IoMode::Auto), LoaderOptions::new(3).shuffle(Shuffle::None));

    let widened = options.clone().convert("pixels", DType::F32, Scaling::new(0.5, 1.0));
    let widened = widened.pad("tokens", Padding::longest()).convert("tokens", DType::I64, Scaling::NONE);
    let batch = epoch(&mut Loader::new(&dataset, &widened).unwrap()).remove(0);
    let pixels = batch.values::<f32>("pixels").unwrap();
    assert!(pixels[..4] == [1.0, 26.5, 52.0, 128.5] && pixels[4..].iter().all(|pixel| pixel.is_nan()));
    assert_eq!(batch.values::<i64>("tokens").unwrap()[..], [65_535, 0, 0, 0, 1, 2]);

    let narrowed = options.convert("tokens", DType::I16, Scaling::NONE);
    let error = Loader::new(&dataset, &narrowed).unwrap().next_batch().unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::ValueOutOfRange, Some("tokens")));
}

#[test]
fn the_fill_is_a_value_of_the_converted_type() {
    let lists = Column::ragged(vec![9u16, 1, 2], vec![0, 1, 1, 3]).unwrap();
    let columns = [("x", lists), ("text", Column::text(["7.25", "1", ""]))];
    let dataset = Stored::new(Batch::new(columns).unwrap(), 1000).open(IoMode::Auto);
    let padded = |padding, to, scaling| {
        let options = LoaderOptions::new(3).shuffle(Shuffle::None).pad("x", padding).convert("x", to, scaling);
        Loader::new(&dataset, &options).unwrap().next_batch().unwrap().unwrap()
    };
    let ignored = padded(Padding::longest().fill(-100), DType::I64, Scaling::NONE);
    assert_eq!(ignored.values::<i64>("x").unwrap()[..], [9, -100, -100, -100, 1, 2]);
    let shifted = padded(Padding::to(2), DType::U8, Scaling::new(2.0, -1.0));
    assert_eq!(shifted.values::<u8>("x").unwrap()[..], [17, 0, 0, 0, 1, 3]);

    let error = Loader::new(&dataset, &LoaderOptions::new(3).convert("text", DType::F32, Scaling::NONE)).unwrap_err();
    assert!(error.to_string().contains("column \"text\": this is text"), "{error}");
}

#[test]
fn without_their_mask_missing_items_are_never_converted_to_numbers() {
    let items = Column::from(vec![1u8, 0, 3]).with_validity(vec![Bool::TRUE, Bool::FALSE, Bool::TRUE]).unwrap();
    let dataset = Stored::new(Batch::new([("x", items.nest(vec![0, 3]).unwrap())]).unwrap(), 1000).open(IoMode::Auto);
    for form in [LoaderOptions::new(1).pad("x", Padding::longest()), LoaderOptions::new(1).token_windows("x", 3, 3)] {
        let load = |to, scaling| Loader::new(&dataset, &form.clone().convert("x", to, scaling))?.take(&[0]);
        assert_eq!(load(DType::I64, Scaling::NONE).unwrap().values::<i64>("x").unwrap()[..], [1, 0, 3]);
        for (to, scaling) in [(DType::F32, Scaling::NONE), (DType::I64, Scaling::new(1.0, 5.0))] {
            let error = load(to, scaling).unwrap_err();
            assert!(error.to_string().contains("column \"x\": items may be missing"), "{error}");
        }
    }
}

#[test]
fn take_gives_any_rows_and_keeps_the_position() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (stored, options) = (Stored::random(rng), options_for(random_order(rng), 3));
        let mut loader = Loader::new(&stored.open(rng.choice(common::MODES).unwrap()), &options).unwrap();
        let (count, before) = (loader.rows(), loader.state());
        let error = loader.take(&[count]).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::OutOfBounds, Some(&*stored.path)));
        for len in [0, 1, 50] {
            let rows: Vec<u64> = (0..count.min(len)).map(|_| rng.u64(..count)).collect();
            let batch = loader.take(&rows).unwrap();
            assert_eq!(row_numbers(&batch), rows);
            stored.check(&batch);
        }
        assert_eq!(loader.state(), before);
    }
}

#[test]
fn take_repeats_a_batch_in_every_form() {
    let stored = Stored::ragged((0..200).map(|row| row * 31 % 17), 300);
    let options = LoaderOptions::new(20).row_numbers(true).last(LastBatch::Pad).convert("x", DType::I64, Scaling::NONE);
    for options in [options.clone().pad("x", Padding::longest().fill(9)), options.token_windows("x", 40, 7)] {
        for io in common::MODES {
            let mut loader = Loader::new(&stored.open(io), &options).unwrap();
            let batch = loader.next_batch().unwrap().unwrap();
            assert!(loader.take(&row_numbers(&batch)).unwrap() == batch);
        }
    }
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    use ErrorKind::{InvalidArgument, Limit, UnknownName, Unsupported, ValueOutOfRange};
    let lists = Column::ragged(vec![1u16], vec![0, 1]).unwrap();
    let columns = [("x", lists.clone()), ("y", lists), ("y_length", vec![1u8].into())];
    let dataset = Stored::new(Batch::new(columns).unwrap(), 1000).open(IoMode::Auto);
    let new = || LoaderOptions::new(4);
    for (options, kind) in [
        (LoaderOptions::new(0), InvalidArgument),
        (LoaderOptions::new(usize::MAX), Limit),
        (LoaderOptions::new(1 << 40).last(LastBatch::Pad), Limit),
        (new().rank(2, 2), InvalidArgument),
        (new().rank(0, 0), InvalidArgument),
        (new().lanes(100), InvalidArgument),
        (new().chunk_bytes(0), InvalidArgument),
        (new().threads(0), InvalidArgument),
        (new().memory_budget(0), Limit),
        (new().columns(["z"]), UnknownName),
        (new().columns(["x", "x"]), InvalidArgument),
        (new().token_windows("x", 0, 1), InvalidArgument),
        (new().token_windows("x", usize::MAX, 1), Limit),
        (new().token_windows("x", 2, 2).columns(["y"]), InvalidArgument),
        (new().pad("y_length", Padding::longest()), InvalidArgument),
        (new().pad("y", Padding::longest()), InvalidArgument),
        (new().pad("x", Padding::to(usize::MAX)), Limit),
        (new().pad("x", Padding::longest().fill(-100)), ValueOutOfRange),
        (new().columns(["x"]).convert("y", DType::F32, Scaling::NONE), UnknownName),
        (new().convert("x", DType::Complex64, Scaling::NONE), Unsupported),
    ] {
        assert_eq!(Loader::new(&dataset, &options).map(drop).map_err(|error| error.kind()), Err(kind), "{options:?}");
    }
}

#[test]
fn many_scalar_columns_among_others_keep_their_rows() {
    const ROWS: u64 = 3001;
    let column = |number: u64, rows: &[u64]| {
        let values = || rows.iter().map(move |row| (row + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15 + 2 * number) >> 3);
        match number % 6 {
            0 => Column::from(Vec::from_iter(values().map(|value| value as u8))),
            1 => Column::from(Vec::from_iter(values())),
            2 => Column::from(Vec::from_iter(values().map(|value| value as i16))),
            3 if number % 4 == 1 => Column::text(values().map(|value| (value % 1000).to_string())),
            _ => Column::from(Vec::from_iter(values().map(|value| value as u32))),
        }
    };
    let batch_of =
        |rows: &[u64]| Batch::new((0..75).map(|number| (format!("c{number}"), column(number, rows)))).unwrap();
    let directory = common::scratch();
    let path = directory.path().join("wide.resv");
    let mut writer = resview::Writer::create(&path).unwrap();
    writer.write(&batch_of(&Vec::from_iter(0..ROWS))).unwrap();
    writer.finish().unwrap();
    let dataset = resview::Dataset::open(&path).unwrap();

    // All in the window, a window that slides, and one with too few slots.
    let whole = LoaderOptions::new(300).row_numbers(true);
    let sliding = whole.clone().chunk_bytes(50_000).lanes(8).rank(0, 2);
    let tight = sliding.clone().memory_budget(crate::cases::tightest(&dataset, &sliding));
    for (options, expected_rows) in [(whole, 3001), (sliding, 1501), (tight, 1501)] {
        let mut seen = 0;
        for batch in Loader::new(&dataset, &options).unwrap().batches().map(Result::unwrap) {
            let expected = batch_of(&row_numbers(&batch));
            for name in (0..75).map(|number| format!("c{number}")) {
                let bytes = |batch: &Batch| batch.column(&name).unwrap().values().bytes().to_vec();
                assert_eq!(bytes(&batch), bytes(&expected), "{name}");
            }
            seen += batch.rows();
        }
        assert_eq!(seen, expected_rows);
    }
}
