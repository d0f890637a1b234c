//! A query's points: a first part cached on the card, and the rest streamed on each pass.

use std::ops::Range;
use std::sync::Arc;

use cuzk_core::backend::{Curve, Points};
use cuzk_core::{Error, Placement, Result};

use crate::card::{Card, Grid};
use crate::driver::{ALIGNMENT, Driver, Queue, Unit};
use crate::kernels::points::Decode;
use crate::memory::{Cache, Kind, Region, footprint};
use crate::scalars::check_count;

/// So many points of either group fill a whole number of aligned blocks.
pub(crate) const ALIGNED_POINTS: usize = ALIGNMENT / 32;
/// The room that a sum should have for each point of a chunk: twice the least that it can do with.
const ROOM_PER_POINT: usize = 32;
/// A load looks whether the card is wanted each time that it has sent so much.
const LOADED_BYTES: usize = 256 << 20;

/// A query's points, for one device.
pub struct Bases<D: Driver, G> {
    source: Points<G>,
    cache: Arc<Cache<D>>,
}

fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(most).map(move |start| start..range.end.min(start + most))
}

fn chunk_limit<D: Driver>(card: &Card<D>, points: usize) -> usize {
    points.min(card.options.chunk_points.unwrap_or(usize::MAX)).max(1)
}

/// Sends points and decodes them on the card, and remembers whether any was bad.
struct Decoder<'a, D: Driver, G> {
    card: &'a Card<D>,
    source: &'a Points<G>,
    last_bad: Region<D>,
}

impl<'a, D: Driver, G: Curve> Decoder<'a, D, G> {
    fn new(card: &'a Card<D>, source: &'a Points<G>) -> Result<Self> {
        let last_bad = card.zeroed(size_of::<u32>())?;
        card.order(Queue::Main, Queue::Copy)?;
        Ok(Self { card, source, last_bad })
    }

    fn decode(&self, range: &Range<usize>, points: &Region<D>) -> Result<()> {
        let card = self.card;
        let count = range.len();
        let first_index = range.start;
        card.send(points, count * G::POINT_BYTES, |offset, staged| {
            let read = || self.source.read(first_index * G::POINT_BYTES + offset, staged);
            card.pulse.reading(self.source.path(), read)
        })?;
        card.order(Queue::Copy, Queue::Main)?;
        let kernel = Decode { points, count, first_index, last_bad: &self.last_bad };
        // SAFETY: `send` has checked that the region holds `count` points.
        unsafe { card.launch(Queue::Main, Unit::of::<G>(), Grid::Threads(count), kernel) }
    }

    fn finish(self) -> Result<()> {
        let mut last_bad = [0u32];
        self.card.receive(&self.last_bad, &mut last_bad)?;
        last_bad[0].checked_sub(1).map_or(Ok(()), |index| Err(self.source.blame(index as usize)))
    }
}

/// Puts all of `source` at the start of `points`.
pub(crate) fn decode_all<D: Driver, G: Curve>(
    card: &Card<D>,
    source: &Points<G>,
    points: &Region<D>,
) -> Result<()> {
    check_count(source.count())?;
    let decoder = Decoder::new(card, source)?;
    decoder.decode(&(0..source.count()), points)?;
    decoder.finish()
}

/// Points that a pass takes together.
struct Chunk<D: Driver> {
    points: Range<usize>,
    /// Their place in the cache, if they have one.
    home: Option<Region<D>>,
}

impl<D: Driver, G: Curve> Bases<D, G> {
    /// Fills what room is free, until `stop` says so.
    pub(crate) fn load(card: &Card<D>, source: Points<G>, stop: &dyn Fn() -> bool) -> Result<Self> {
        check_count(source.count())?;
        let bases = Self { source, cache: card.memory.new_cache(Kind::Points) };
        if stop() {
            return Ok(bases);
        }
        match bases.grow(card, 0).and_then(|()| bases.fill(card, stop)) {
            Ok(()) | Err(Error::OutOfDeviceMemory { .. }) => Ok(bases),
            Err(error) => Err(error),
        }
    }

    fn fill(&self, card: &Card<D>, stop: &dyn Fn() -> bool) -> Result<()> {
        let chunks = self.cached_chunks(0, LOADED_BYTES / G::POINT_BYTES);
        let decoder = Decoder::new(card, &self.source)?;
        let mut filled = 0;
        for (points, home) in chunks.iter().take_while(|_| !stop()) {
            decoder.decode(points, home)?;
            filled = points.end;
        }
        decoder.finish().map(|()| self.cache.set_filled(filled * G::POINT_BYTES))
    }

    pub(crate) fn count(&self) -> usize {
        self.source.count()
    }

    pub(crate) fn placement(&self) -> Placement {
        let all = self.count() * G::POINT_BYTES;
        let resident = self.cache.filled();
        Placement { resident_bytes: resident as u64, streamed_bytes: (all - resident) as u64 }
    }

    /// Takes room for more of the points, which were last used at `time`.
    fn grow(&self, card: &Card<D>, time: u64) -> Result<()> {
        let missing = || self.count() - self.cache.held() / G::POINT_BYTES;
        if missing() == 0 || card.options.force_streaming {
            return Ok(());
        }
        let mut room = card.memory.room_for_points(footprint(missing() * G::POINT_BYTES), time);
        // One large piece is summed faster than several small ones.
        if room >= self.cache.held() {
            room += self.cache.held();
            self.cache.evict_all();
        }
        while missing() > 0 {
            let largest = room.min(card.memory.max_allocation()) / ALIGNMENT * ALIGNMENT;
            if largest == 0 {
                break;
            }
            let bytes = chunk_limit(card, missing().min(largest / G::POINT_BYTES)) * G::POINT_BYTES;
            match card.memory.vacant(bytes) {
                Err(Error::OutOfDeviceMemory { .. }) => break,
                piece => self.cache.push(piece?),
            }
            room -= footprint(bytes);
        }
        Ok(())
    }

    /// The cache's points and their places, in chunks of about `filled_size` points where they
    /// are filled and `empty_size` where they are not.
    fn cached_chunks(
        &self,
        filled_size: usize,
        empty_size: usize,
    ) -> Vec<(Range<usize>, Region<D>)> {
        let aligned = |size: usize| (size / ALIGNED_POINTS).max(1) * ALIGNED_POINTS;
        let mut chunks = Vec::new();
        let mut first = 0;
        for piece in self.cache.pieces() {
            let count = piece.len() / G::POINT_BYTES;
            let filled = (self.cache.filled() / G::POINT_BYTES).saturating_sub(first).min(count);
            for within in pieces(0..filled, aligned(filled_size))
                .chain(pieces(filled..count, aligned(empty_size)))
            {
                let home = piece.part(within.start * G::POINT_BYTES..within.end * G::POINT_BYTES);
                chunks.push((first + within.start..first + within.end, home));
            }
            first += count;
        }
        chunks
    }

    /// Cuts the points into chunks, and takes two buffers for the streamed ones, of `best` bytes if
    /// that suits the room.
    pub(crate) fn pass<'a>(&'a self, card: &'a Card<D>, best: usize) -> Result<Pass<'a, D, G>> {
        self.grow(card, card.memory.touch(&self.cache))?;
        let _in_use = self.cache.pieces();
        let room = card.memory.room();
        let size = chunk_limit(card, best.clamp(room / 12, room / 5) / G::POINT_BYTES);
        let cached = self.cached_chunks(room / ROOM_PER_POINT, size);
        let streamed =
            pieces(cached.last().map_or(0, |(points, _)| points.end)..self.count(), size);
        let mut chunks: Vec<_> =
            cached.into_iter().map(|(points, home)| Chunk { points, home: Some(home) }).collect();
        let first_streamed = chunks.len();
        chunks.extend(streamed.map(|points| Chunk { points, home: None }));
        let buffer = |chunk: &Chunk<D>| card.memory.scratch(chunk.points.len() * G::POINT_BYTES);
        let buffers = chunks[first_streamed..].iter().take(2).map(buffer).collect::<Result<_>>()?;
        let decoder =
            (self.placement().streamed_bytes > 0).then(|| Decoder::new(card, &self.source));
        Ok(Pass { card, cache: &self.cache, decoder: decoder.transpose()?, chunks, buffers })
    }
}

/// One reading of a query from first point to last.
pub(crate) struct Pass<'a, D: Driver, G> {
    card: &'a Card<D>,
    cache: &'a Cache<D>,
    /// Absent when all the points are on the card.
    decoder: Option<Decoder<'a, D, G>>,
    chunks: Vec<Chunk<D>>,
    buffers: Vec<Region<D>>,
}

impl<D: Driver, G: Curve> Pass<'_, D, G> {
    /// The chunks, none of them empty.
    pub fn chunks(&self) -> impl Iterator<Item = &Range<usize>> {
        self.chunks.iter().map(|chunk| &chunk.points)
    }

    /// Takes out the chunks that are on the card already, for the caller to read when it likes.
    pub fn take_resident(&mut self) -> Vec<(Range<usize>, Region<D>)> {
        let filled = self.cache.filled() / G::POINT_BYTES;
        let resident = self.chunks.extract_if(.., |chunk| chunk.points.end <= filled);
        resident.filter_map(|chunk| Some((chunk.points, chunk.home?))).collect()
    }

    /// Calls `visit` with each chunk's number, range and points, and then `after` with its number.
    /// Both must only enqueue, and read the points on the main queue: the next chunk is sent while
    /// the card works.
    pub fn run(
        self,
        mut visit: impl FnMut(usize, &Range<usize>, &Region<D>) -> Result<()>,
        mut after: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let Self { card, cache, decoder, chunks, buffers } = self;
        let mut in_use_until = [None, None];
        let mut turn = 0;
        for (number, Chunk { points, home }) in chunks.iter().enumerate() {
            let region = home.as_ref().unwrap_or_else(|| &buffers[turn]);
            if let Some(event) = in_use_until[turn].take() {
                card.driver.enqueue_wait(Queue::Copy, &event)?;
            }
            if let Some(decoder) =
                decoder.as_ref().filter(|_| points.end * G::POINT_BYTES > cache.filled())
            {
                decoder.decode(points, region)?;
            }
            visit(number, points, region)?;
            if home.is_none() {
                in_use_until[turn] = Some(card.driver.record(Queue::Main)?);
                turn = 1 - turn;
            }
            after(number)?;
        }
        // Points count as cached only once they are known to be good.
        decoder.map_or(Ok(()), Decoder::finish).map(|()| cache.set_filled(cache.held()))
    }
}
