//! Reading small files.

use std::io::{self, Read};

/// Through `take`, which keeps std from spending two system calls on the file's size.
pub fn read_all(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    file.take(u64::MAX).read_to_end(&mut bytes).map(|_| bytes)
}
