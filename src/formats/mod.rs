//! Importing, exporting and opening other tools' files.
