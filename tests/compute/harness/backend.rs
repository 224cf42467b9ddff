//! What the harness needs of a back end besides its operations: a way in and out of its memory.

use resview::compute::{BareStripe, Compute, Cpu};
use resview::{Batch, DType, Host, RefResourceView, RefResourceViewMut, Result, Space};

use super::numbers::alignment;

pub trait Backend: Compute<Self::Space> {
    type Space: Space;

    fn put(&self, bytes: &[u8]) -> RefResourceView<u8, Self::Space>;
    fn get(&self, bytes: &RefResourceView<u8, Self::Space>) -> Vec<u8>;
    fn put_batch(&self, batch: &Batch) -> Batch<Self::Space>;
    fn get_batch(&self, batch: &Batch<Self::Space>) -> Batch;
    fn decode(&self, stripe: &BareStripe, start: usize, out: &mut RefResourceViewMut<u8, Self::Space>) -> Result<()>;

    #[cfg(feature = "cuda")]
    fn as_stream(&self) -> Option<&resview::cuda::Stream> {
        None
    }

    /// Elements `offset` steps of their alignment into an allocation that ends with them, so that a memory checker
    /// sees any read past the end.
    fn input(&self, bytes: &[u8], dtype: DType, offset: usize) -> RefResourceView<u8, Self::Space> {
        let skipped = offset * alignment(dtype);
        self.put(&[&vec![0xff; skipped], bytes].concat()).slice(skipped..)
    }
}

impl Backend for Cpu {
    type Space = Host;

    fn put(&self, bytes: &[u8]) -> RefResourceView<u8> {
        RefResourceView::copy_of(bytes).unwrap()
    }

    fn get(&self, bytes: &RefResourceView<u8>) -> Vec<u8> {
        bytes.to_vec()
    }

    fn put_batch(&self, batch: &Batch) -> Batch {
        batch.clone()
    }

    fn get_batch(&self, batch: &Batch) -> Batch {
        batch.clone()
    }

    fn decode(&self, stripe: &BareStripe, start: usize, out: &mut RefResourceViewMut<u8>) -> Result<()> {
        stripe.decode_on_host(self, start, out)
    }
}

#[cfg(feature = "cuda")]
mod device {
    use resview::compute::BareStripe;
    use resview::cuda::{Device, Stream, TransferOptions};
    use resview::{Batch, RefResourceView, RefResourceViewMut, Result};

    impl super::Backend for Stream {
        type Space = Device;

        fn put(&self, bytes: &[u8]) -> RefResourceView<u8, Device> {
            self.upload(bytes).unwrap().freeze()
        }

        fn get(&self, bytes: &RefResourceView<u8, Device>) -> Vec<u8> {
            self.download(bytes).unwrap().to_vec()
        }

        fn put_batch(&self, batch: &Batch) -> Batch<Device> {
            batch.to_device(self.device(), &TransferOptions::new()).unwrap()
        }

        fn get_batch(&self, batch: &Batch<Device>) -> Batch {
            batch.to_host(&TransferOptions::new()).unwrap()
        }

        fn decode(&self, stripe: &BareStripe, start: usize, out: &mut RefResourceViewMut<u8, Device>) -> Result<()> {
            stripe.decode_on_device(self, start, out.into())
        }

        fn as_stream(&self) -> Option<&Stream> {
            Some(self)
        }
    }
}
