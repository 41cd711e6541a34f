//! The mount points that a local lake lies on or holds. Only Linux lists them in this way, so elsewhere there are none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub type MountPoints = BTreeSet<PathBuf>;

pub fn around(root: &Path) -> MountPoints {
    concerning(root, &String::from_utf8_lossy(&std::fs::read("/proc/self/mounts").unwrap_or_default()))
}

/// The table has the form of fstab(5): the mount point is the second field, with four characters in octal.
fn concerning(root: &Path, table: &str) -> MountPoints {
    let unescaped =
        |field: &str| field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    let points = table.lines().filter_map(|line| line.split(' ').nth(1)).map(|field| PathBuf::from(unescaped(field)));
    points.filter(|point| point.parent().is_some() && (point.starts_with(root) || root.starts_with(point))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mounts_above_at_or_in_the_lake_count() {
        let points = ["/", "/mnt", "/mnt/lake", "/mnt/lake2", "/mnt/lake/site\\040a", "/proc"];
        let table = points.map(|point| format!("server:/share {point} nfs rw 0 0\n")).concat();
        let expected = ["/mnt", "/mnt/lake", "/mnt/lake/site a"].map(PathBuf::from);
        assert_eq!(concerning(Path::new("/mnt/lake"), &table), expected.into());
    }
}
