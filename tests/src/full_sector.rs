//! Runs `cuzk precommit2` on a made-up 32 GiB sector, and has neptune confirm paths of its trees.
//!
//! The inputs are sparse files of zeros, with a random stretch in every 8 MiB. So only the
//! results take room: 69 GiB. A plain copy of as many bytes is timed first, to compare with.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use blstrs::Scalar;
use clap::Parser;
use cuzk_core::backend::Node;
use cuzk_tests::hashes::instance;
use cuzk_tests::inputs::seeded;
use ff::PrimeField;
use rand::Rng;
use serde_json::json;
use sha2::{Digest, Sha256};

struct Size {
    name: &'static str,
    nodes: usize,
    layers: usize,
    files: usize,
}

const FULL: Size = Size { name: "32GiB", nodes: 1 << 30, layers: 11, files: 8 };
const SMALL: Size = Size { name: "512MiB", nodes: 1 << 24, layers: 2, files: 1 };
/// The height of the lowest row in TreeR's files.
const LOWEST_KEPT: usize = 3;
const STRETCH: usize = 512;
const SPACING: usize = 1 << 18;
const PATHS: usize = 500;
/// What a plain copy reads or writes at once.
const BLOCK: usize = 1 << 15;

#[derive(Parser)]
struct Options {
    /// Where to make the sector, which is removed afterwards
    folder: PathBuf,
    /// Another folder for the replica, which takes 32 GiB of the room
    #[arg(long, value_name = "DIR")]
    replica_in: Option<PathBuf>,
    /// A sector of 512 MiB, which a CPU does in under a minute
    #[arg(long)]
    small: bool,
    /// The options of `cuzk precommit2`, which is the program beside this one
    #[arg(last = true)]
    cuzk: Vec<String>,
}

struct Sector<'a> {
    folder: &'a Path,
    replica_folder: &'a Path,
    size: Size,
}

impl Sector<'_> {
    fn file(&self, id: &str) -> PathBuf {
        self.folder.join(format!("sc-02-data-{id}.dat"))
    }

    fn layer(&self, index: usize) -> PathBuf {
        self.file(&format!("layer-{}", index + 1))
    }

    fn sealed(&self) -> PathBuf {
        self.replica_folder.join("sealed")
    }

    /// Makes what phase 1 would leave, and gives where the random stretches start.
    fn make(&self) -> Result<Vec<usize>> {
        let Size { name, nodes, layers, .. } = self.size;
        let mut rng = seeded(1);
        let start = |first| first + STRETCH * rng.gen_range(0..SPACING / STRETCH);
        let starts: Vec<_> = (0..nodes).step_by(SPACING).map(start).collect();
        let mut stretch =
            || -> Vec<Node> { (0..STRETCH).map(|_| within_field(rng.r#gen())).collect() };
        for layer in 0..layers {
            let file = sparse(&self.layer(layer), nodes)?;
            starts.iter().try_for_each(|&start| write(&file, start, &stretch()))?;
        }

        // Of TreeD, cuzk reads the leaves, the row that has a node for each stretch, and the root.
        let data = sparse(&self.file("tree-d"), 2 * nodes - 1)?;
        let sealed = sparse(&self.sealed(), nodes)?;
        let mut row = vec![sha_root(&[Node::default(); STRETCH]); nodes / STRETCH];
        for &start in &starts {
            let leaves = stretch();
            write(&data, start, &leaves)?;
            write(&sealed, start, &leaves)?;
            row[start / STRETCH] = sha_root(&leaves);
        }
        let comm_d = sha_root(&row);
        write(&data, 2 * nodes - 2 * row.len(), &row)?;
        write(&data, 2 * nodes - 2, &[comm_d])?;

        let store =
            |id: &str, size| json!({ "path": "", "id": id, "size": size, "rows_to_discard": 0 });
        let layers: Vec<_> = (1..=layers).map(|it| store(&format!("layer-{it}"), nodes)).collect();
        let phase1 = json!({
            "registered_proof": format!("StackedDrg{name}V1_1"),
            "labels": { format!("StackedDrg{name}V1"): { "labels": layers, "_h": null } },
            "config": store("tree-d", 2 * nodes - 1),
            "comm_d": comm_d,
        });
        fs::write(self.folder.join("phase1.json"), phase1.to_string())?;
        Ok(starts)
    }

    /// Reads the inputs, and writes as much as the replica and TreeC take, with a thread to a file.
    fn time_plain_copy(&self) -> Result<f64> {
        let Size { nodes, layers, files, .. } = self.size;
        let read_all = |path: PathBuf| {
            let file = File::open(path)?;
            let mut block = vec![Node::default(); BLOCK];
            let mut read = |first| file.read_exact_at(block.as_flattened_mut(), 32 * first as u64);
            Ok((0..nodes).step_by(BLOCK).try_for_each(&mut read)?)
        };
        let write_all = |(file, nodes): &(File, usize)| {
            let block = vec![[1; 32]; BLOCK];
            (0..*nodes).step_by(BLOCK).try_for_each(|first| write(file, first, &block))?;
            anyhow::Ok(file.sync_data()?)
        };
        let inputs = (0..layers).map(|layer| self.layer(layer)).chain([self.file("tree-d")]);
        let tree_c = (0..files).map(|_| (self.folder, nodes / files * 8 / 7));
        let outputs = tree_c.chain([(self.replica_folder, nodes)]);
        let outputs = outputs.map(|(folder, nodes)| Ok((tempfile::tempfile_in(folder)?, nodes)));
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;

        let began = Instant::now();
        thread::scope(|scope| {
            let readers = inputs.map(|path| scope.spawn(move || read_all(path)));
            let writers = outputs.iter().map(|output| scope.spawn(move || write_all(output)));
            let threads: Vec<_> = readers.chain(writers).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })?;
        Ok(began.elapsed().as_secs_f64())
    }

    fn check_paths_from(&self, leaf: usize) -> Result<()> {
        let layers = self.size.layers;
        let [comm_c, comm_r_last] = read(&self.folder.join("p_aux"), 0, 2)?[..] else {
            unreachable!()
        };
        let label = |layer| Ok(read(&self.layer(layer), leaf, 1)?[0]);
        let column: Vec<_> = (0..layers).map(label).collect::<Result<_>>()?;
        let hash = parents(&column, layers)[0];
        ensure!(self.climb("tree-c", 0, leaf, hash)? == comm_c, "TreeC has another root");

        let data = read(&self.file("tree-d"), leaf, 1)?[0];
        let mut row = read(&self.sealed(), leaf / STRETCH * STRETCH, STRETCH)?;
        ensure!(row[leaf % STRETCH] == data + column[layers - 1], "the replica is wrong");
        (0..LOWEST_KEPT).for_each(|_| row = parents(&row, 8));
        let root = self.climb("tree-r-last", LOWEST_KEPT, leaf, row[0])?;
        ensure!(root == comm_r_last, "TreeR has another root");
        Ok(())
    }

    /// The root, from `leaf`'s ancestor in the `lowest` row of a tree's files.
    fn climb(&self, tree: &str, lowest: usize, leaf: usize, mut node: Scalar) -> Result<Scalar> {
        let files = self.size.files;
        let file_leaves = self.size.nodes / files;
        let file = |index: usize| match files {
            1 => self.file(tree),
            _ => self.file(&format!("{tree}-{index}")),
        };
        let own = file(leaf / file_leaves);
        let mut row_start = 0;
        for height in lowest..file_leaves.ilog(8) as usize {
            let position = (leaf % file_leaves) >> (3 * height);
            let family = read(&own, row_start + position / 8 * 8, 8)?;
            ensure!(family[position % 8] == node, "{tree} is wrong at height {height}");
            node = parents(&family, 8)[0];
            row_start += file_leaves >> (3 * height);
        }
        ensure!(own.metadata()?.len() == 32 * (row_start as u64 + 1), "{own:?} has another size");
        let root = |index| Ok(read(&file(index), row_start, 1)?[0]);
        let roots: Vec<_> = (0..files).map(root).collect::<Result<_>>()?;
        ensure!(roots[leaf / file_leaves] == node, "{own:?} ends in another root");
        Ok(if files == 1 { node } else { parents(&roots, files)[0] })
    }
}

fn parents(row: &[Scalar], arity: usize) -> Vec<Scalar> {
    instance(arity).by_neptune(row).into_iter().flat_map(Scalar::from_repr_vartime).collect()
}

fn within_field(mut node: Node) -> Node {
    node[31] &= 0x3f;
    node
}

fn sha_root(nodes: &[Node]) -> Node {
    if let [root] = nodes {
        return *root;
    }
    let children: Vec<_> = nodes.chunks(nodes.len() / 2).map(sha_root).collect();
    within_field(Sha256::digest(children.concat()).into())
}

fn sparse(path: &Path, nodes: usize) -> Result<File> {
    let file = File::create(path)?;
    file.set_len(32 * nodes as u64)?;
    Ok(file)
}

fn write(file: &File, first: usize, nodes: &[Node]) -> Result<()> {
    Ok(file.write_all_at(nodes.as_flattened(), 32 * first as u64)?)
}

fn read(path: &Path, first: usize, count: usize) -> Result<Vec<Scalar>> {
    let mut nodes = vec![Node::default(); count];
    File::open(path)?.read_exact_at(nodes.as_flattened_mut(), 32 * first as u64)?;
    let scalars: Option<_> = nodes.into_iter().map(Scalar::from_repr_vartime).collect();
    scalars.with_context(|| format!("{path:?} holds an impossible node"))
}

fn main() -> Result<()> {
    let options = Options::parse();
    let folder = tempfile::tempdir_in(&options.folder)?;
    let replica_folder = tempfile::tempdir_in(options.replica_in.unwrap_or(options.folder))?;
    let sector = Sector {
        folder: folder.path(),
        replica_folder: replica_folder.path(),
        size: if options.small { SMALL } else { FULL },
    };
    let starts = sector.make()?;
    println!("A plain copy took {:.1} s.", sector.time_plain_copy()?);

    let mut cuzk = Command::new(std::env::current_exe()?.with_file_name("cuzk"));
    cuzk.args(["precommit2", "--cache=.", "--phase1=phase1.json", "--sealed"]).arg(sector.sealed());
    let began = Instant::now();
    let status = cuzk.args(&options.cuzk).current_dir(sector.folder).status()?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(status.success(), "cuzk precommit2 failed: {status}");

    let rng = &mut rand::thread_rng();
    for _ in 0..PATHS / 2 {
        let start = starts[rng.gen_range(0..starts.len())];
        for leaf in [start + rng.gen_range(0..STRETCH), rng.gen_range(0..sector.size.nodes)] {
            sector.check_paths_from(leaf).with_context(|| format!("from leaf {leaf}"))?;
        }
    }
    println!("The command took {seconds:.1} s. neptune confirms {PATHS} paths of each tree.");
    Ok(())
}
