//! bwrap's process, up to its exec. It runs beside the runtime and in its memory, so that the
//! runtime waits for neither a fork nor an exec. Hence it leaves the heap and libc's `errno` alone.

use std::convert::Infallible;
use std::ffi::{CString, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use rustix::io::{Errno, Result};
use rustix::mount::{MountPropagationFlags, mount_bind_recursive, mount_change, mount_move};
use rustix::process::{Pid, Resource, Rlimit, chdir, chroot, setpgid, setrlimit};
use rustix::thread::{UnshareFlags, clear_ambient_capability_set, unshare_unsafe};

use super::process::{Strings, exec};

pub struct Spawn {
    words: &'static [CString],
    args: Strings<'static>,
    no_env: Strings<'static>,
    /// Open in the child's own table, whatever the runtime closes.
    places: Vec<(BorrowedFd<'static>, RawFd)>,
    no_pivot: bool,
    errno: AtomicI32,
    failed_to_cover: AtomicBool,
}

/// What kept the process from its exec.
pub enum Failure {
    NoPivot(Errno),
    Exec(Errno),
}

impl Spawn {
    /// The program leads a new process group, and has each of `fds` under its number.
    pub fn start(
        words: Vec<CString>,
        fds: Vec<(OwnedFd, RawFd)>,
        no_pivot: bool,
    ) -> Result<(Pid, &'static Self)> {
        extern "C" fn run(spawn: *mut c_void) -> c_int {
            // SAFETY: it points to the leaked `Spawn` below.
            let spawn = unsafe { &*spawn.cast::<Spawn>() };
            let Err(errno) = spawn.exec();
            spawn.errno.store(errno.raw_os_error(), Ordering::Release);
            1
        }
        // SAFETY: only the child uses these, and it gets its copies while `fds` is alive.
        let borrow = |fd: &OwnedFd| unsafe { BorrowedFd::borrow_raw(fd.as_raw_fd()) };
        let words = &*words.leak();
        let spawn: &Self = Box::leak(Box::new(Self {
            words,
            args: words.into(),
            no_env: Strings::from_iter([]),
            places: fds.iter().map(|(fd, number)| (borrow(fd), *number)).collect(),
            no_pivot,
            errno: AtomicI32::new(0),
            failed_to_cover: AtomicBool::new(false),
        }));
        let argument = std::ptr::from_ref(spawn).cast_mut().cast();
        // SAFETY: the child calls the kernel directly, and writes only to its stack and the atomics.
        Ok((unsafe { super::clone::start_beside(run, argument, 0) }?, spawn))
    }

    /// For a process that has ended.
    pub fn failure(&self) -> Option<Failure> {
        let errno = self.errno.load(Ordering::Acquire);
        let is_cover = self.failed_to_cover.load(Ordering::Relaxed);
        let failure = if is_cover { Failure::NoPivot } else { Failure::Exec };
        (errno != 0).then(|| failure(Errno::from_raw_os_error(errno)))
    }

    fn exec(&self) -> Result<Infallible> {
        setpgid(None, None)?;
        super::fd::arrange(&self.places, 3)?;
        // A dump would hold the environment.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        // bwrap refuses to run with capabilities unless it is root.
        clear_ambient_capability_set()?;
        if self.no_pivot {
            cover_initramfs()
                .inspect_err(|_| self.failed_to_cover.store(true, Ordering::Relaxed))?;
        }
        Err(exec(&self.words[0], &self.args, &self.no_env))
    }
}

/// bwrap always pivots, which an initramfs forbids. A bind of it, moved on top, allows it.
fn cover_initramfs() -> Result<()> {
    // SAFETY: leaves the table of descriptors as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount_bind_recursive(c"/", c"/tmp")?;
    chdir(c"/tmp")?;
    mount_move(c".", c"/")?;
    chroot(c".")
}
