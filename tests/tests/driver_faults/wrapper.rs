//! Any driver, with one call made to fail, corrupt, find no memory or hang.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use cuzk_core::{Error, Result};
use cuzk_gpu::driver::{Arg, Driver, Kernel, Properties, Queue, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Failure,
    /// Spoils points and field elements, as they arrive, are computed or leave. It counts only
    /// those calls: with a wrong index, a kernel on PoCL would overwrite the test's own memory.
    Corruption,
    NoMemory,
    Hang,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::Failure, Self::Corruption, Self::NoMemory, Self::Hang];
}

/// How many calls a driver has had.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    all: usize,
    with_data: usize,
}

impl Calls {
    /// Those that `fault` can strike.
    pub fn open_to(self, fault: Fault) -> usize {
        if fault == Fault::Corruption { self.with_data } else { self.all }
    }
}

/// What a test tells its driver, and learns from it.
#[derive(Default)]
pub struct Controls {
    script: Mutex<Script>,
    resumed: Condvar,
    pub allocated_bytes: AtomicUsize,
    pub launched: Mutex<HashSet<Kernel>>,
    /// The bytes that another program leaves for this driver's buffers.
    pub room: Mutex<Option<u64>>,
    /// Makes the driver count no free memory, as most of OpenCL's do.
    pub hides_free_memory: AtomicBool,
}

#[derive(Default)]
struct Script {
    calls: Calls,
    fault: Option<(usize, Fault)>,
    is_hanging: bool,
}

impl Controls {
    /// Counts calls from zero again, and ends any hang. Gives the count so far.
    pub fn arm(&self, fault: Option<(usize, Fault)>) -> Calls {
        let fresh = Script { fault, ..Script::default() };
        let old = std::mem::replace(&mut *self.script.lock().unwrap(), fresh);
        self.resumed.notify_all();
        old.calls
    }

    pub fn is_hanging(&self) -> bool {
        self.script.lock().unwrap().is_hanging
    }

    fn free_bytes(&self) -> Option<u64> {
        let allocated = self.allocated_bytes.load(Ordering::Relaxed) as u64;
        self.room.lock().unwrap().map(|room| room.saturating_sub(allocated))
    }

    fn enter(&self) -> Result<()> {
        self.enter_with(false).map(drop)
    }

    /// Counts a call, and says whether to corrupt its data. A card that hangs answers no call.
    fn enter_with(&self, has_data: bool) -> Result<bool> {
        let mut script = self.script.lock().unwrap();
        let is_due = |&(at, fault): &(usize, Fault)| at == script.calls.open_to(fault);
        let fault = script.fault.filter(is_due).map(|(_, fault)| fault);
        script.calls.all += 1;
        script.calls.with_data += usize::from(has_data);
        script.is_hanging |= fault == Some(Fault::Hang);
        drop(self.resumed.wait_while(script, |script| script.is_hanging).unwrap());
        match fault {
            Some(Fault::Failure) => Err(Error::Device("injected".to_owned())),
            Some(Fault::NoMemory) => Err(Error::OutOfDeviceMemory { needed: 2 << 20, free: 0 }),
            fault => Ok(has_data && fault == Some(Fault::Corruption)),
        }
    }
}

pub struct Faulty<D> {
    driver: D,
    properties: Properties,
    controls: Arc<Controls>,
}

impl<D: Driver> Faulty<D> {
    pub fn new(driver: D, properties: Properties, controls: Arc<Controls>) -> Self {
        Self { driver, properties, controls }
    }

    /// Zeroes a word of the first element.
    fn spoil(&self, queue: Queue, arg: &Arg<'_, Self>) -> Result<()> {
        match arg {
            Arg::Memory(span) if span.len >= 32 => {
                self.driver.zero(queue, Span { offset: span.offset + 8, len: 4, ..inner(span) })
            }
            _ => Ok(()),
        }
    }
}

/// A buffer that counts among the allocated bytes.
pub struct Counted<B> {
    buffer: B,
    bytes: usize,
    controls: Arc<Controls>,
}

impl<B> Drop for Counted<B> {
    fn drop(&mut self) {
        self.controls.allocated_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

fn inner<'a, D: Driver>(span: &Span<'a, Faulty<D>>) -> Span<'a, D> {
    Span { buffer: &span.buffer.buffer, offset: span.offset, len: span.len }
}

impl<D: Driver> Driver for Faulty<D> {
    type Buffer = Counted<D::Buffer>;
    type Staging = D::Staging;
    type Event = D::Event;

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_memory(&self) -> Option<u64> {
        let free = self.controls.free_bytes().or_else(|| self.driver.free_memory());
        free.filter(|_| !self.controls.hides_free_memory.load(Ordering::Relaxed))
    }

    fn allocate(&self, bytes: usize) -> Result<Self::Buffer> {
        self.controls.enter()?;
        if self.controls.free_bytes().is_some_and(|free| free < bytes as u64) {
            return Err(Error::OutOfDeviceMemory { needed: bytes as u64, free: 0 });
        }
        let buffer = self.driver.allocate(bytes)?;
        self.controls.allocated_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(Counted { buffer, bytes, controls: self.controls.clone() })
    }

    fn staging(&self, bytes: usize) -> Result<Self::Staging> {
        self.controls.enter().and_then(|()| self.driver.staging(bytes))
    }

    unsafe fn write(&self, queue: Queue, to: Span<'_, Self>, from: &[u8]) -> Result<()> {
        self.controls.enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.driver.write(queue, inner(&to), from) }
    }

    unsafe fn read(&self, queue: Queue, from: Span<'_, Self>, to: &mut [u8]) -> Result<()> {
        let is_corrupt = self.controls.enter_with(true)?;
        // SAFETY: the caller's promise.
        unsafe { self.driver.read(queue, inner(&from), to) }?;
        if is_corrupt {
            self.driver.wait(&self.driver.record(queue)?)?;
            to[0] ^= 1;
        }
        Ok(())
    }

    fn zero(&self, queue: Queue, span: Span<'_, Self>) -> Result<()> {
        self.controls.enter().and_then(|()| self.driver.zero(queue, inner(&span)))
    }

    unsafe fn launch(
        &self,
        queue: Queue,
        kernel: Kernel,
        groups: usize,
        group_size: usize,
        args: &[Arg<'_, Self>],
    ) -> Result<()> {
        let decodes = kernel.name == "decode";
        let endings = ["_pass", "accumulate", "gather", "multiply_rows"];
        let computes = endings.iter().any(|ending| kernel.name.ends_with(ending));
        let is_corrupt = self.controls.enter_with(decodes || computes)?;
        self.controls.launched.lock().unwrap().insert(kernel);
        if is_corrupt && decodes {
            self.spoil(queue, &args[0])?;
        }
        let plain = args.iter().map(|arg| match arg {
            Arg::Memory(span) => Arg::Memory(inner(span)),
            Arg::Number(number) => Arg::Number(*number),
            Arg::Scalar(limbs) => Arg::Scalar(*limbs),
        });
        // SAFETY: the caller's promise, with the same arguments.
        unsafe {
            self.driver.launch(queue, kernel, groups, group_size, &plain.collect::<Vec<_>>())
        }?;
        if is_corrupt && computes {
            self.spoil(queue, &args[0])?;
        }
        Ok(())
    }

    fn record(&self, queue: Queue) -> Result<Self::Event> {
        self.controls.enter().and_then(|()| self.driver.record(queue))
    }

    fn enqueue_wait(&self, queue: Queue, event: &Self::Event) -> Result<()> {
        self.controls.enter().and_then(|()| self.driver.enqueue_wait(queue, event))
    }

    /// The work does end, so that none is left to use memory that the caller frees.
    fn wait(&self, event: &Self::Event) -> Result<()> {
        self.driver.wait(event)?;
        self.controls.enter()
    }
}
