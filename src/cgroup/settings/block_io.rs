//! `linux.resources.blockIO`: a share of each disk's time, and limits on its rates.

use anyhow::{Result, ensure};

use super::{IfMissing, List, nonzero};
use crate::cgroup::hierarchy::Version;
use crate::config::resources::BlockIo;

impl List {
    pub(super) fn block_io(&mut self, io: &BlockIo) -> Result<()> {
        self.io_weight("blockIO.weight", "", io.weight)?;
        self.add_v1("blockIO.leafWeight", "blkio.leaf_weight", nonzero(io.leaf_weight))?;
        for (index, entry) in io.weight_device.iter().enumerate() {
            let field = format!("blockIO.weightDevice[{index}]");
            let device = format!("{}:{} ", entry.major, entry.minor);
            self.io_weight(&field, &device, entry.weight)?;
            let leaf = nonzero(entry.leaf_weight).map(|weight| format!("{device}{weight}"));
            self.add_v1(&format!("{field}.leafWeight"), "blkio.leaf_weight_device", leaf)?;
        }
        for (field, v1_name, v2_key, entries) in [
            ("ReadBps", "read_bps", "rbps", &io.throttle_read_bps_device),
            ("WriteBps", "write_bps", "wbps", &io.throttle_write_bps_device),
            ("ReadIOPS", "read_iops", "riops", &io.throttle_read_iops_device),
            ("WriteIOPS", "write_iops", "wiops", &io.throttle_write_iops_device),
        ] {
            for (index, entry) in entries.iter().enumerate() {
                let (file, rate) = match (self.version, entry.rate) {
                    (Version::V1, rate) => {
                        (format!("blkio.throttle.{v1_name}_device"), rate.to_string())
                    }
                    (Version::V2, 0) => ("io.max".into(), format!("{v2_key}=max")),
                    (Version::V2, rate) => ("io.max".into(), format!("{v2_key}={rate}")),
                };
                let field = format!("blockIO.throttle{field}Device[{index}]");
                self.add(&field, &file, format!("{}:{} {rate}", entry.major, entry.minor));
            }
        }
        Ok(())
    }

    /// The BFQ scheduler takes a weight as it is; v2's own `io.weight` has a wider range.
    fn io_weight(&mut self, field: &str, device: &str, weight: u16) -> Result<()> {
        if weight == 0 {
            return Ok(());
        }
        ensure!(weight <= 1000, "linux.resources.{field}: a weight must be 1000 at most");
        let (bfq_file, file, scaled) = match self.version {
            Version::V1 if device.is_empty() => ("blkio.bfq.weight", "blkio.weight", weight.into()),
            Version::V1 => ("blkio.bfq.weight_device", "blkio.weight_device", weight.into()),
            Version::V2 => (
                "io.bfq.weight",
                "io.weight",
                1 + u32::from(weight.saturating_sub(10)) * 9999 / 990,
            ),
        };
        self.add(field, bfq_file, format!("{device}{weight}")).if_missing =
            IfMissing::Write { file, value: format!("{device}{scaled}") };
        Ok(())
    }
}
