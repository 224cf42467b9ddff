//! Exports, read back by an import.

use resview::dataset::Schema;
use resview::formats::{ArrayFile, ExportOptions, Format, export};
use resview::{Array, Batch, Column, DType, Dataset, ErrorKind, Progress, Writer};

use super::{Folder, common, defaults};

fn stored(folder: &Folder, rows: &Batch) -> Dataset {
    common::write(&folder.path("rows.resv"), rows, 2000);
    Dataset::open(folder.path("rows.resv")).unwrap()
}

#[test]
fn random_tables_survive_arrow_and_parquet() {
    use DType::{BF16, Complex64, Complex128, F8E4M3, F8E5M2};
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(1));
    for _ in 0..40 {
        let fields = common::random_schema(&mut rng).fields().to_vec();
        let kept = fields
            .into_iter()
            .filter(|field| !matches!(field.dtype(), BF16 | F8E4M3 | F8E5M2 | Complex64 | Complex128 | DType::Bool));
        let schema = Schema::new(kept).unwrap();
        if schema.fields().is_empty() {
            continue;
        }
        let rows = common::random_batch(&mut rng, &schema, 25);
        for name in ["a.arrow", "a.arrows", "a.parquet"] {
            export(&stored(&folder, &rows), folder.path(name), &ExportOptions::new()).unwrap();
            let back = folder.import(&[name], &defaults().force(true)).and_then(|imported| imported.dataset().read(..));
            assert!(back.as_ref().is_ok_and(|back| *back == rows), "{name} of {schema}: {back:?}");
        }
    }
}

#[test]
fn safetensors_offsets_run_through_all_pages() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(2));
    let schema = Schema::new([resview::dataset::Field::new("t", DType::U16).with_depth(2)]).unwrap();
    let rows = common::random_batch(&mut rng, &schema, 300);
    export(&stored(&folder, &rows), folder.path("a.safetensors"), &ExportOptions::new()).unwrap();
    let file = ArrayFile::open(folder.path("a.safetensors")).unwrap();
    let offsets = |name| file.array(name).unwrap().bytes().cast::<u64>().unwrap();
    let back = Column::ragged(file.array("t.values").unwrap(), offsets("t.offsets1")).unwrap();
    assert_eq!(&back.nest(offsets("t.offsets")).unwrap(), rows.column("t").unwrap());
}

#[test]
fn named_arrays_are_left_out_of_a_table_with_a_notice() {
    let folder = Folder::new();
    let mut writer = Writer::create(folder.path("rows.resv")).unwrap();
    writer.write(&super::batch([("x", vec![1u8].into())])).unwrap();
    writer.write_array("mean", &Array::from(vec![0.5f32])).unwrap();
    writer.finish().unwrap();
    let (dataset, output) = (Dataset::open(folder.path("rows.resv")).unwrap(), folder.path("a.parquet"));
    let attempt = |options: ExportOptions| export(&dataset, &output, &options);

    let cancelled = Progress::new();
    cancelled.cancel();
    let refusals = [
        (ExportOptions::new().progress(&cancelled), ErrorKind::Cancelled),
        (ExportOptions::new().columns(["mean"]), ErrorKind::Unsupported),
        (ExportOptions::new().columns(["y"]), ErrorKind::UnknownName),
        (ExportOptions::new().format(Format::Csv), ErrorKind::Unsupported),
    ];
    refusals.into_iter().for_each(|(options, kind)| assert_eq!(attempt(options).unwrap_err().kind(), kind));
    assert!(!output.exists());
    assert!(attempt(ExportOptions::new()).unwrap().notices()[0].contains("\"mean\""));
    assert!(attempt(ExportOptions::new().columns(["x"])).unwrap().notices().is_empty());
}
