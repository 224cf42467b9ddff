//! Mixing datasets by weight.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::join::{bytes_of, end_to_end};
use crate::Result;
use crate::batch::schema::check_name;
use crate::dataset::Dataset;
use crate::dataset::recipe::{Mixture, Recipe};
use crate::error::{ensure, err};

/// Weights are rounded to whole numbers that add up to about this, which keeps short decimals and simple ratios exact.
const WEIGHT_UNITS: f64 = 720_720_000_000.0;
const MOST_EPOCH_ROWS: u64 = 1 << 48;

/// How to [mix](Dataset::mix) datasets.
#[derive(Clone, Debug, Default)]
pub struct MixOptions {
    weights: Option<Vec<(String, f64)>>,
    epoch_rows: Option<u64>,
}

impl MixOptions {
    /// The defaults, under which an epoch has each row once.
    pub fn new() -> Self {
        Self::default()
    }

    /// Each source's share of a loader's rows, by name. They need not add up to 1. Default: their numbers of rows.
    #[must_use]
    pub fn weights(self, weights: impl IntoIterator<Item = (impl AsRef<str>, f64)>) -> Self {
        let weights = weights.into_iter().map(|(name, weight)| (name.as_ref().to_owned(), weight));
        Self { weights: Some(weights.collect()), ..self }
    }

    /// The rows, or token windows, in an epoch. Default: as many as all the sources have.
    #[must_use]
    pub fn epoch_rows(self, rows: u64) -> Self {
        Self { epoch_rows: Some(rows), ..self }
    }
}

impl Dataset {
    /// A mixture of named datasets with the same columns. It reads as their [`concat`](Self::concat), and a loader
    /// draws from them by weight, adding the column [`SOURCE`](crate::loader::SOURCE).
    ///
    /// Each source runs through epochs of its own, and carries on from one epoch of the mixture to the next. A loader's
    /// state holds their places by name, so it also fits other weights and other sets of sources. No dataset can be
    /// made of a mixture.
    pub fn mix<'a>(
        sources: impl IntoIterator<Item = (impl AsRef<str>, &'a Self)>,
        options: &MixOptions,
    ) -> Result<Self> {
        let sources = sources.into_iter().map(|(name, dataset)| (name.as_ref().to_owned(), dataset));
        let (names, datasets): (Vec<String>, Vec<&Self>) = sources.unzip();
        let mut known = HashSet::new();
        for name in &names {
            check_name(name)?;
            ensure!(known.insert(name.as_str()), InvalidArgument, "two sources are named {name:?}");
        }
        if let Some((name, _)) = options.weights.iter().flatten().find(|(name, _)| !known.contains(name.as_str())) {
            return Err(err!(InvalidArgument, "there is a weight for {name:?}, but no source of that name"));
        }
        let table = Arc::new(end_to_end(&datasets)?);
        let weights = options.weights.as_deref().map(|given| whole_weights(&names, &datasets, given)).transpose()?;
        let epoch_rows = options.epoch_rows;
        ensure!(
            epoch_rows.is_none_or(|rows| (1..=MOST_EPOCH_ROWS).contains(&rows)),
            InvalidArgument,
            "an epoch of a mixture has 1 to 2^48 rows"
        );
        let recipe = names.iter().fold(Recipe::new("mix").number(names.len() as u64), Recipe::bytes);
        let recipe = recipe
            .number(epoch_rows.unwrap_or(0))
            .bytes(bytemuck::cast_slice::<u64, u8>(weights.as_deref().unwrap_or_default()));
        let sources = names.into_iter().zip(datasets.iter().map(|dataset| dataset.id())).collect();
        Self::derive(&datasets, recipe, table, bytes_of(&datasets), Some(Mixture { sources, weights, epoch_rows }))
    }
}

fn whole_weights(names: &[String], datasets: &[&Dataset], given: &[(String, f64)]) -> Result<Vec<u64>> {
    let given: HashMap<&str, f64> = given.iter().map(|(name, weight)| (name.as_str(), *weight)).collect();
    let mut weights = Vec::with_capacity(names.len());
    for (name, dataset) in names.iter().zip(datasets) {
        let weight =
            *given.get(name.as_str()).ok_or_else(|| err!(InvalidArgument, "the source {name:?} has no weight"))?;
        ensure!(
            weight.is_finite() && weight >= 0.0,
            InvalidArgument,
            "the source {name:?} has the weight {weight}; weights are finite and not negative"
        );
        ensure!(weight == 0.0 || dataset.rows() > 0, InvalidArgument, "the source {name:?} has a weight, but no rows");
        weights.push(weight);
    }
    let sum: f64 = weights.iter().sum();
    ensure!(sum > 0.0 && sum.is_finite(), InvalidArgument, "the weights add up to {sum}");
    Ok(weights
        .iter()
        .map(|&weight| ((weight / sum * WEIGHT_UNITS).round() as u64).max((weight > 0.0).into()))
        .collect())
}
