//! Random bytes from the kernel.

use rustix::rand::{GetRandomFlags, getrandom};

/// For up to 256 bytes, which the kernel never cuts short.
pub fn bytes<const N: usize>() -> rustix::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom(&mut bytes, GetRandomFlags::empty()).map(|_| bytes)
}
