//! CSV as people save it.

use resview::{Bool, Column, DType, ErrorKind};

use super::{Folder, assert_refused, batch, defaults, gzip, read, without};

const CLEAN: &str = "name,zip,count,price\nAda,01234,3,1.5\nZoë,99999,,20.25\nBo,00501,-7,3\n";

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let expected = batch([
        ("name", Column::text(["Ada", "Zoë", "Bo"])),
        ("zip", Column::text(["01234", "99999", "00501"])),
        ("count", without(1, vec![3i64, 0, -7])),
        ("price", vec![1.5, 20.25, 3.0].into()),
    ]);
    let quoted: String = CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
    let texts = [
        CLEAN.to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("\n\n{CLEAN},,,\n,,,\n"),
        format!("Sales in March\n\n{CLEAN}"),
        format!("Sales in March,,,\n{CLEAN}"),
        format!("# made by a script\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        quoted,
    ];
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in texts.map(String::into_bytes).into_iter().chain([utf16, gzip(CLEAN)]) {
        assert_eq!(read("a.csv", &contents, &defaults()).0, expected, "{}", contents.escape_ascii());
    }
    let latin: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    assert_refused("a.csv", &latin, &defaults(), &["line 3", "--encoding"]);
    assert_eq!(read("a.csv", &latin, &defaults().encoding("windows-1252")).0, expected);
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    let cases = [
        ("a;b\nx;1,234\ny;5,678\n", "--decimal", defaults().decimal(','), 2),
        ("a,b;c\nx,y;z\n", "--delimiter", defaults().delimiter(';'), 1),
        ("id,7\n1,2\n3,4\n", "--header", defaults().header_rows(1), 2),
        ("0,1,2\n5,6,9\n", "--no-header", defaults().header_rows(0), 2),
        ("a,b\nkg,cm\n1,2\n", "--header-rows 2", defaults().header_rows(2), 1),
        ("a,b,c\n1,2,3\n4,5\n", "--pad-rows", defaults().pad_rows(true), 2),
        ("a,b\n1,2\n3,4\n2 rows\n", "--skip-footer", defaults().skip_footer(1), 2),
        ("a,b\n1,\"open\n2,x\n", "--no-quotes", defaults().quotes(false), 2),
    ];
    for (text, flag, settled, rows) in cases {
        assert_refused("a.csv", text, &defaults(), &[flag]);
        assert_eq!(read("a.csv", text, &settled).0.rows(), rows, "{text}");
    }
}

#[test]
fn a_table_without_a_header_keeps_its_first_row() {
    let (rows, notices) = read("a.csv", "5.1,setosa\n4.9,virginica\n", &defaults());
    assert_eq!(rows, batch([("column_1", vec![5.1, 4.9].into()), ("column_2", Column::text(["setosa", "virginica"]))]));
    assert!(notices.contains("--header"));
}

#[test]
fn a_row_of_missing_values_is_a_row() {
    let expected = |row| batch([("a", without(row, vec![0i64; 3])), ("b", without(row, vec![0i64; 3]))]);
    for (row, text) in ["a,b\n,\n0,0\n0,0\n", "a,b\n0,0\n,\n0,0\n", "a,b\n0,0\n0,0\n,\n"].into_iter().enumerate() {
        assert_eq!(read("a.csv", text, &defaults()).0, expected(row), "{text}");
        assert_eq!(read("a.csv", text, &defaults().keep_blank_rows(false)).0.rows(), 2);
    }
    assert_eq!(read("a.csv", ",\n1,2\n", &defaults()).0.rows(), 2);
    assert_eq!(read("a.csv", "x\n1\n\n3\n\n", &defaults()).0, batch([("x", without(1, vec![1i64, 0, 3]))]));
    assert_eq!(read("a.csv", "x\r\r\n1\r\r\n2\r\r\n3\r\r\n", &defaults()).0.rows(), 3);
}

#[test]
fn only_a_run_of_bare_separators_at_the_end_is_padding() {
    let (rows, notices) = read("a.csv", "a,b\n1,2\n,\n,\n", &defaults());
    assert!(rows.rows() == 1 && notices.contains("line 3") && notices.contains("--keep-blank-rows"));
    assert_eq!(read("a.csv", "a,b\n1,2\n,\n,\n", &defaults().keep_blank_rows(true)).0.rows(), 3);
    assert_eq!(read("a.csv", "a,b\n,\n1,2\n,\n,\n", &defaults()).0.rows(), 4);
    // The run is longer than a chunk.
    let run = format!(",{}\n", " ".repeat(1000)).repeat(2500);
    let rows = read("a.csv", format!("a,b\n1,2\n{run}3,4\n"), &defaults().delimiter(',')).0;
    assert_eq!(rows.slice(2500..).unwrap().column("b").unwrap(), &without(0, vec![0i64, 4]));
    assert_eq!(read("a.csv", format!("a,b\n1,2\n{run}"), &defaults()).0.rows(), 1);
}

#[test]
fn a_lone_column_of_text_loses_no_row_to_its_header() {
    for name in ["a.csv", "a.txt"] {
        assert_refused(name, "apple\npear\nplum\n", &defaults(), &["line 1", "\"apple\"", "--no-header"]);
    }
    assert_eq!(read("a.csv", "apple\npear\n", &defaults().header_rows(0)).0.rows(), 2);
    for text in ["label\ncat\ndog\n", "sold\n2024-03-15\n2024-03-16\n", "0\ncat\ndog\n"] {
        assert_eq!(read("a.csv", text, &defaults()).0.rows(), 2, "{text}");
    }
    assert_eq!(read("a.csv", "fruit\npear\n", &defaults().columns(["fruit"])).0.rows(), 1);
}

#[test]
fn the_numbers_that_pandas_gives_columns_are_names() {
    assert_eq!(read("a.csv", "0\n1.0\n2.5\n", &defaults()).0, batch([("0", vec![1.0, 2.5].into())]));
    assert_eq!(read("a.csv", ",0\n0,7\n1,8\n", &defaults()).0, batch([("0", vec![7i64, 8].into())]));
    assert_refused("a.csv", "0\n1\n0\n", &defaults(), &["line 1", "--no-header"]);
    assert_eq!(read("a.csv", "0\n0.5\n1\n", &defaults()).0.rows(), 3);
    assert_eq!(read("labels.txt", "0\n1\n0\n", &defaults()).0.rows(), 3);
}

#[test]
fn only_an_unnamed_index_of_integers_is_left_out() {
    let names = |text: &str, options| {
        let rows = read("a.csv", text, &options).0;
        rows.columns().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(",a\n7,1.5\n3,2.5\n", defaults()), "a");
    assert_eq!(names("\"\",\"a\"\n\"1\",1.5\n", defaults()), "a");
    assert_eq!(names(",a\n7,1.5\n", defaults().columns(["column_1", "*"])), "column_1 a");
    assert_eq!(names("id,a\n7,1.5\n", defaults()), "id a");
    assert_eq!(names(",a\n2024-03-15,1.5\n", defaults()), "column_1 a");
    assert_eq!(names(&format!(",a\n{}x,2\n", "1,2\n".repeat(300)), defaults()), "column_1 a");
}

#[test]
fn spaces_part_a_table_that_holds_words() {
    let expected = batch([
        ("column_1", vec![18.0, 25.5].into()),
        ("column_2", without(1, vec![130i64, 0])),
        ("column_3", Column::text(["red", "blue"])),
    ]);
    for text in ["18.0 130 red\n25.5 ? blue\n", " 18.0  130\t\"red\"\n 25.5    ?\t\"blue\"\n"] {
        assert_eq!(read("a.data", text, &defaults()).0, expected, "{text}");
    }
    assert_eq!(
        read("a.txt", "1.5\t2\t3\n4\t\t5\t6\n7\t8\t9\n", &defaults()).0.values::<i64>("column_3").unwrap()[..],
        [3, 6, 9]
    );
    assert_eq!(read("a.csv", "address\n12 Main St\n34 Oak Ave\n", &defaults()).0.columns().len(), 1);
    assert_eq!(
        read("a.csv", format!("sale date\n{}", "15 Mar 2024\n".repeat(9)), &defaults().header_rows(1))
            .0
            .columns()
            .len(),
        1
    );
    assert_refused("a.txt", "EU ORG\nrejects O\nGerman MISC\n", &defaults(), &["--delimiter space"]);
}

#[test]
fn the_last_comment_above_numbers_may_name_them() {
    let expected = batch([("a", vec![1.5, 3.5].into()), ("b", vec![2.5, 4.5].into())]);
    for header in ["# a b", "# a, b", "# from a run of mine\n# a b"] {
        assert_eq!(
            read("a.txt", format!("{header}\n1.5 2.5\n3.5 4.5\n# the end\n"), &defaults()).0,
            expected,
            "{header}"
        );
    }
    assert_eq!(read("a.csv", "# a,b\n1.5,2.5\n3.5,4.5\n", &defaults()).0, expected);
    assert_eq!(
        read("a.txt", "# a run of mine\n1.5 2.5\n", &defaults()).0.values::<f64>("column_2").unwrap()[..],
        [2.5]
    );
    let long = format!("{}# end\n", format!("1.5{}2\n", " ".repeat(1000)).repeat(1200));
    assert_eq!(read("a.txt", long, &defaults()).0.values::<f64>("column_1").unwrap()[..], [1.5; 1200]);
    assert!(read("a.csv", "# of items,b\n1,2\n", &defaults()).0.column("# of items").is_ok());
}

#[test]
fn quotes_in_tsv_merge_no_rows() {
    let tokens = "token\ttag\nsaid\tO\n\"\tO\nParis\tLOC\n\"\tO\n";
    assert_refused("a.tsv", tokens, &defaults(), &["line 3", "--no-quotes", "--quotes"]);
    assert_eq!(read("a.tsv", tokens, &defaults().quotes(false)).0.rows(), 4);
    assert_eq!(read("a.tsv", tokens, &defaults().quotes(true)).0.rows(), 2);
    assert_eq!(read("a.tsv", "n\tt\tm\n1\t\"two\nlines\"\t2\n", &defaults()).0.rows(), 1);
    for filler in [0, 300] {
        let text = format!("t\tn\n\"Go\"\t1\n{}\"Hi\" she said\t2\n", "x\t1\n".repeat(filler));
        let rows = read("a.tsv", text, &defaults()).0;
        let texts = [0, filler + 1].map(|row| rows.column("t").unwrap().text_at(row).unwrap().unwrap());
        assert_eq!(texts, ["\"Go\"", "\"Hi\" she said"]);
    }
}

#[test]
fn a_backslash_escapes_quotes_when_asked() {
    let text = "id,t\n1,\"say \\\"hi\\\", then\ngo\"\n2,\"a,\\\\\"\n3,C:\\dir\n";
    let rows = read("a.csv", text, &defaults().escape('\\')).0;
    assert_eq!(rows.column("t").unwrap(), &Column::text(["say \"hi\", then\ngo", "a,\\", "C:\\dir"]));
    assert_refused("a.csv", text, &defaults(), &["line 2", "--escape"]);
}

#[test]
fn integers_never_pass_through_a_float() {
    let text = "signed,unsigned,mixed,long,flag\n9007199254740993,18446744073709551615,9007199254740993,1,true\n\
                -9223372036854775808,1,0.5,123456789012345678901234567890,FALSE\n";
    let expected = batch([
        ("signed", vec![(1i64 << 53) + 1, i64::MIN].into()),
        ("unsigned", vec![u64::MAX, 1].into()),
        ("mixed", Column::text(["9007199254740993", "0.5"])),
        ("long", Column::text(["1", "123456789012345678901234567890"])),
        ("flag", vec![Bool::TRUE, Bool::FALSE].into()),
    ]);
    let (rows, notices) = read("a.csv", text, &defaults());
    assert_eq!(rows, expected);
    assert!(notices.contains("\"mixed\"") && notices.contains("\"long\""));
}

#[test]
fn floats_are_the_nearest_to_their_digits() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut digits = |count: usize| -> String { (0..count).map(|_| rng.digit(10)).collect() };
    let cells: Vec<String> = (0..4000)
        .map(|case| {
            let whole = if case % 13 == 0 { "0".to_owned() } else { format!("{}{}", 1 + case % 9, digits(case % 12)) };
            let exponent = if case % 7 == 0 { format!("e{}", case as i32 % 61 - 30) } else { String::new() };
            format!("{}{whole}.{}{exponent}", ["", "-"][case % 2], digits(case % 23))
        })
        .collect();
    let found = read("a.csv", format!("x\n{}", cells.join("\n")), &defaults()).0;
    let expected: Vec<f64> = cells.iter().map(|cell| cell.parse().unwrap()).collect();
    assert_eq!(found, batch([("x", expected.into())]));
}

/// More than one chunk of rows, then `last`.
fn long_table(last: &str) -> String {
    format!("a,b,c,d,pad\n{}{last},x\n", format!("1,2,3,,{}\n", "x".repeat(1000)).repeat(1200))
}

#[test]
fn a_type_is_right_for_the_whole_file() {
    let (rows, notices) = read("a.csv", long_table("0.5,007,unknown,4"), &defaults());
    let expected = batch([
        ("a", vec![1.0, 0.5].into()),
        ("b", Column::text(["2", "007"])),
        ("c", Column::text(["3", "unknown"])),
        ("d", without(0, vec![0i64, 4])),
    ]);
    let last = rows.slice(1199..).unwrap();
    expected.columns().for_each(|(name, column)| assert_eq!(last.column(name).unwrap(), column, "{name}"));
    assert!(notices.contains("line 1202, column \"c\""), "{notices}");
}

#[test]
fn a_cast_does_not_change_what_a_late_point_means() {
    let text = format!("n;p;pad\n{}1.234;2,5;x\n", format!("5;1,5;{}\n", "x".repeat(1000)).repeat(1200));
    assert_eq!(read("a.csv", &text, &defaults()).0.values::<i64>("n").unwrap()[1200], 1234);
    assert_eq!(read("a.csv", &text, &defaults().cast("n", DType::F32)).0.values::<f32>("n").unwrap()[1200], 1234.0);
}

#[test]
fn no_byte_is_replaced_when_text_is_transcoded() {
    let japanese = defaults().encoding("shift_jis");
    let rows = read("a.csv", [&b"name,n\n"[..], &b"\x93\xfa,1\n".repeat(5000)].concat(), &japanese).0;
    assert_eq!(rows.column("name").unwrap(), &Column::text(["日"; 5000]));
    assert_refused("a.csv", b"name,n\nx,1\nab\x81 c,1\n", &japanese, &["line 3", "cannot be decoded"]);
    assert_refused("a.csv", b"\xff\xfea\0\n\0b\0c", &defaults(), &["line 2", "cannot be decoded"]);
}

#[test]
fn a_bad_value_is_reported_with_file_line_and_column() {
    let to_u8 = defaults().cast("b", DType::U8);
    assert_refused("a.csv", long_table("1,256,3,"), &to_u8, &["line 1202, column \"b\"", "\"256\" does not fit u8"]);
    assert_refused("a.csv", "a,b\n\"two\nlines\",1\nx,1.5\n", &to_u8, &["line 4, column \"b\""]);
    assert_refused("a.csv", "a,b\n1,2\n3,4\n5,x\n", &defaults().stack("x", ["*"]), &["line 4, column \"b\""]);
    assert_refused("a.csv", "a,b\n1,2\n3,4\n5,6,7\n", &defaults(), &["line 4", "3 fields"]);
    assert_refused("a.csv", "", &defaults(), &["empty"]);
}

#[test]
fn types_hold_across_files_whose_columns_differ_in_order() {
    let folder = Folder::new();
    folder.put("1.csv", "a,b\n1,x\n");
    folder.put("2.csv", "b;a\r\ny;2.5\r\n");
    folder.put("3.csv", "a,c\n1,x\n");
    let expected = batch([("a", vec![1.0, 2.5].into()), ("b", Column::text(["x", "y"]))]);
    assert_eq!(folder.rows(&["1.csv", "2.csv"], &defaults()), expected);
    let error = folder.refusal(&["1.csv", "3.csv"], &defaults());
    assert_eq!(
        (error.kind(), error.path(), error.column()),
        (ErrorKind::SchemaMismatch, Some(&*folder.path("3.csv")), Some("b"))
    );
}

#[test]
fn stated_nulls_text_and_casts() {
    let options = defaults().null_values(["?"]).text(["id"]).cast("n", DType::U8);
    let expected = batch([("id", Column::text(["1", "2"])), ("n", without(1, vec![7u8, 0]))]);
    assert_eq!(read("a.csv", "id,n\n1,007\n2,?\n", &options).0, expected);
}

#[test]
fn a_cast_reads_numbers_as_spreadsheets_show_them() {
    let text = "n\tp\n1\t$1,234.50\n2\t(7)\n3\t7-\n4\t-$2\n5\t１．５\n6\t3 €\n";
    assert_refused("a.tsv", text, &defaults(), &["line 2", r#"--cast "p=f64""#, r#"--text "p""#]);
    assert_refused("a.csv", "a,b,c\n1,2,3\n(7),4,5-\n", &defaults(), &["line 3", r#"--cast "a,c=f64""#]);
    for (text, options) in [(text, defaults().text(["p"])), (&format!("{text}7\tfree\n"), defaults())] {
        assert_eq!(read("a.tsv", text, &options).0.column("p").unwrap().text_at(1).unwrap(), Some("(7)"));
    }
    let cast = defaults().cast("p", DType::F64);
    assert_eq!(read("a.tsv", text, &cast).0.values::<f64>("p").unwrap()[..], [1234.5, -7.0, -7.0, -2.0, 1.5, 3.0]);
    assert_refused("a.tsv", "n\tp\n1\t1.234 €\n", &cast, &["line 2", "--decimal"]);
    assert_eq!(read("a.tsv", "n\tp\n1\t1.234 €\n", &cast.decimal(',')).0.values::<f64>("p").unwrap()[..], [1234.0]);
}

#[test]
fn a_last_row_of_totals_is_dropped_or_kept_as_asked() {
    for last in ["Total,,3", ",Grand total:,3", "SUM,,3\n,,\n,,"] {
        let text = format!("id,name,n\n1,a,1\n2,b,2\n{last}\n");
        assert_refused("a.csv", &text, &defaults(), &["line 4", "--skip-footer 1", "--skip-footer 0"]);
        assert_eq!(read("a.csv", &text, &defaults().skip_footer(1)).0.values::<i64>("id").unwrap()[..], [1, 2]);
        assert_eq!(read("a.csv", &text, &defaults().skip_footer(0)).0.values::<i64>("n").unwrap()[..], [1, 2, 3]);
    }
    for text in ["word,n\ntotal,1\nother,2\n", "word,tag\nthe,DET\ntotal,NOUN\n"] {
        assert_eq!(read("a.csv", text, &defaults()).0.rows(), 2);
    }
}

#[test]
fn spreadsheets_errors_are_missing_numbers() {
    let expected = batch([("n", without(1, vec![7i64, 0])), ("t", Column::text(["a", "#REF!"]))]);
    assert_eq!(read("a.csv", "n,t\n7,a\n#DIV/0!,#REF!\n", &defaults()).0, expected);
}

#[test]
fn prose_is_no_table() {
    let texts = [
        "Well, yes.\nShe left, and he stayed.\nIt rained, again.\n",
        "It was a dark night.\n\nNobody came.\n",
        "\tThe first paragraph starts here.\n\tAnd a second.\n",
        "One line of some words",
    ];
    for text in texts {
        assert_refused("a.txt", text, &defaults(), &["--format lines", "--format files"]);
    }
    assert_eq!(read("a.txt", texts[0], &defaults().header_rows(0)).0.rows(), 3);
    for table in ["name, city\nAda, Paris\nBo, Rome\n", "name,city\nAda,New York\nBo,Rome\n"] {
        assert_eq!(read("a.txt", table, &defaults()).0.rows(), 2);
    }
}

#[test]
fn too_many_columns_are_refused() {
    assert_refused("a.csv", "1,".repeat(250_002), &defaults().delimiter(','), &["limit of 250000 columns"]);
    for cell in ["a,", "a;", "1 "] {
        assert_refused("a.csv", cell.repeat(250_002), &defaults(), &["limit of 250000 columns"]);
    }
}
