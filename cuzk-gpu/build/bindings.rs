//! Reads a kernel header, so that the compiler can check the host's code against it.
//!
//! | In the header | In Rust |
//! |---|---|
//! | `KERNEL void add_pairs(...)` | `struct AddPairs`, with a typed field for each parameter |
//! | `#define STRIPE 32` | `const STRIPE: usize` |
//! | `typedef struct { uint first, length; } task;` | `const TASK_BYTES: usize` |
//! | The same with members of type `fe` | `const TASK_ELEMENTS: usize` |
//!
//! It also marks where OpenCL, which has no pointers into buffers, adds an offset to each.

#[derive(Default)]
pub struct Header {
    pub kernels: Vec<String>,
    pub rust: String,
    /// The text, with `OFFSET(p)` after a kernel's parameters and `SHIFT(p)` at the start of its
    /// body, for each pointer `p`.
    pub source: String,
}

impl Header {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines: Vec<_> = text.lines().filter_map(|line| line.split("//").next()).collect();
        let mut header = Self::default();
        let mut pointers = Vec::new();
        for (index, (line, whole_line)) in lines.iter().zip(text.lines()).enumerate() {
            let rest = || lines[index..].join(" ");
            if let Some(definition) = line.strip_prefix("#define ") {
                header.rust += &constant(definition).unwrap_or_default();
            } else if line.starts_with("typedef struct") {
                header.rust += &size(&rest()).unwrap_or_default();
            } else if line.starts_with("KERNEL ") || line.starts_with("BOUNDED_KERNEL(") {
                let (name, launcher) = launcher(&rest(), &mut pointers).ok_or_else(|| {
                    format!("line {} has a kernel with a parameter of an unknown type", index + 1)
                })?;
                header.kernels.push(name);
                header.rust += &launcher;
            }
            let marks =
                |mark| String::from_iter(pointers.iter().map(|it| format!(" {mark}({it})")));
            let opening = format!("{}) {{{}", marks("OFFSET"), marks("SHIFT"));
            header.source += &(whole_line.replacen(") {", &opening, 1) + "\n");
            if line.contains(") {") {
                pointers.clear();
            }
        }
        Ok(header)
    }
}

fn constant(definition: &str) -> Option<String> {
    let (name, value) = definition.split_once(' ')?;
    let value = value.trim().trim_end_matches('u');
    let value = match value.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok()?,
        None => value.parse().ok()?,
    };
    Some(format!("pub const {name}: usize = {value};\n"))
}

/// The size of a struct whose members are all `uint` or all `fe`.
fn size(text: &str) -> Option<String> {
    let (body, after) = text.split_once('{')?.1.split_once('}')?;
    let name = after.split_once(';')?.0.trim().to_uppercase();
    let declarations = || body.split(';').map(str::trim).filter(|text| !text.is_empty());
    let count = |kind: &str| {
        let lists: Vec<_> =
            declarations().map(|text| text.strip_prefix(kind)).collect::<Option<_>>()?;
        let length = |member: &str| match member.split_once('[') {
            Some((_, length)) => length.trim_end_matches(']').to_owned(),
            None => "1".to_owned(),
        };
        Some(
            lists
                .iter()
                .flat_map(|list| list.split(','))
                .map(length)
                .collect::<Vec<_>>()
                .join(" + "),
        )
    };
    count("uint ")
        .map(|words| format!("pub const {name}_BYTES: usize = 4 * ({words});\n"))
        .or_else(|| Some(format!("pub const {name}_ELEMENTS: usize = {};\n", count("fe ")?)))
}

/// A kernel's name, and the struct of its arguments. The names of its pointers go to `pointers`.
fn launcher(text: &str, pointers: &mut Vec<String>) -> Option<(String, String)> {
    let (name, rest) = text.split_once("void ")?.1.split_once('(')?;
    let mut fields = String::new();
    let mut pushes = String::new();
    for parameter in rest.split_once(") {")?.0.split(',').map(str::trim) {
        let (field, kind) = match parameter.split_once([' ', '('])? {
            ("GLOBAL", pointer) => (pointer.split_once('*')?.1, "&'a Region<D>"),
            ("VECTOR", field) => (field.strip_suffix(')')?, "&'a Scalars<D>"),
            ("uint", field) => (field, "usize"),
            ("flag", field) => (field, "bool"),
            ("fr", field) => (field, "Scalar"),
            _ => return None,
        };
        if parameter.starts_with("GLOBAL") {
            pointers.push(field.to_owned());
        } else if parameter.starts_with("VECTOR") {
            pointers.extend([format!("{field}_lower"), format!("{field}_upper")]);
        }
        fields += &format!("pub {field}: {kind}, ");
        pushes += &format!("self.{field}.push_to(args); ");
    }
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let title: String = name.split('_').map(capitalised).collect();
    let launcher = format!(
        "pub(crate) struct {title}<'a, D: Driver> {{ {fields} }}
         impl<D: Driver> Launcher<D> for {title}<'_, D> {{
             const NAME: &'static str = {name:?};
             fn push_all<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {{ {pushes} }}
         }}\n"
    );
    Some((name.to_owned(), launcher))
}
