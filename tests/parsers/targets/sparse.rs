//! SciPy's sparse files, from a byte for each number. Any form gives rising indices, and any but DIA the matrix that
//! a plain reading gives.

use std::io::Write;

use resview::formats::ImportOptions;

use super::imported::rows_of;

const FORMS: [&str; 5] = ["csr", "csc", "coo", "bsr", "dia"];

/// After the shape and the number of entries come the values, the indices, and the rest.
pub fn seeds() -> Vec<Vec<u8>> {
    let compressed = vec![2, 2, 3, 5, 6, 7, 1, 0, 1, 0, 2, 3];
    let coordinates = vec![2, 3, 3, 5, 6, 7, 2, 0, 2, 1, 0, 1];
    let diagonal = vec![3, 3, 3, 5, 6, 7, 0, 0, 0, 0xff];
    [
        super::with_flags(&[0, 1, 3], &[compressed]),
        super::with_flags(&[2], &[coordinates]),
        super::with_flags(&[4], &[diagonal]),
    ]
    .concat()
}

fn npy(descr: &str, shape: &[usize], bytes: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}\n");
    [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), bytes].concat()
}

pub fn check(input: &[u8]) -> bool {
    let &[flags, height, width, count, ref numbers @ ..] = input else { return false };
    let Some((values, numbers)) = numbers.split_at_checked(count.into()) else { return false };
    let (indices, rest) = numbers.split_at(numbers.len().min(count.into()));
    let form = FORMS[usize::from(flags) % FORMS.len()];
    let (data_shape, indices_name, rest_name) = match form {
        "coo" => (vec![values.len()], "col", "row"),
        "bsr" => (vec![values.len(), 1, 1], "indices", "indptr"),
        "dia" => (vec![1, values.len()], "indices", "offsets"),
        _ => (vec![values.len()], "indices", "indptr"),
    };
    let arrays = [
        ("format", npy("|S3", &[], form.as_bytes())),
        ("shape", npy("|i1", &[2], &[height, width])),
        ("data", npy("|u1", &data_shape, values)),
        (indices_name, npy("|i1", &[indices.len()], indices)),
        (rest_name, npy("|i1", &[rest.len()], rest)),
    ];
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("matrix.npz");
    let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
    for (name, bytes) in arrays {
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), stored).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap();
    let Some(rows) = rows_of(&path, &ImportOptions::new()) else { return false };

    let mut found = vec![vec![0u8; width.into()]; height.into()];
    assert_eq!(rows.rows(), found.len());
    for (row, dense) in found.iter_mut().enumerate() {
        let [indices, values] = ["indices", "values"].map(|name| rows.column(name).unwrap().row(row).unwrap());
        let indices = indices.values().view::<u32>().unwrap();
        assert!(indices.is_sorted_by(|left, right| left < right));
        indices.iter().zip(values.values().bytes().iter()).for_each(|(&index, &value)| dense[index as usize] = value);
    }
    if form == "dia" {
        return true;
    }
    for (entry, (&index, &value)) in indices.iter().zip(values).enumerate() {
        let line = match form {
            "coo" => Some(usize::from(rest[entry])),
            _ => rest[1..].iter().position(|&end| entry < end.into()),
        };
        let Some(line) = line else { break };
        let cell =
            if form == "csc" { &mut found[usize::from(index)][line] } else { &mut found[line][usize::from(index)] };
        *cell = cell.wrapping_sub(value);
    }
    assert!(found.iter().flatten().all(|&left_over| left_over == 0));
    true
}
