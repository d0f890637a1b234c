//! Draws the README's chart from its table in the manual, so that each figure is written once.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result, bail, ensure};

use crate::root;

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/sector.svg";
const HEADER: &str = "| One sector | Peer | Before | With cuzk |";

/// The length of the longer bar of each pair.
const FULL_BAR: f64 = 460.0;
const ROW_HEIGHT: usize = 72;

struct Row<'a> {
    measure: &'a str,
    peer: &'a str,
    amounts: [f64; 2],
}

pub fn write() -> Result<()> {
    fs::write(root().join(CHART), from_page()?)?;
    println!("Wrote {CHART}");
    Ok(())
}

/// Whether there is a chart that no longer shows the table.
pub fn is_stale() -> Result<bool> {
    fs::read_to_string(root().join(CHART)).map_or(Ok(false), |chart| Ok(chart != from_page()?))
}

fn from_page() -> Result<String> {
    let page = fs::read_to_string(root().join(PAGE)).context(PAGE)?;
    draw(&rows(&page).context(PAGE)?)
}

fn rows(page: &str) -> Result<Vec<Row<'_>>> {
    let table = page.lines().skip_while(|line| !line.starts_with(HEADER)).skip(2);
    let rows = table.take_while(|line| line.starts_with('|')).map(|line| {
        let cells: Vec<_> = line.split('|').skip(1).map(str::trim).collect();
        let [measure, peer, theirs, ours, ..] = cells[..] else { bail!("too few cells in {line}") };
        let amount = |cell: &str| {
            let number = cell.parse().ok().filter(|&it: &f64| it > 0.0 && it.is_finite());
            number.with_context(|| format!("{cell:?} is no positive number, in {line}"))
        };
        Ok(Row { measure, peer, amounts: [amount(theirs)?, amount(ours)?] })
    });
    let rows: Vec<_> = rows.collect::<Result<_>>()?;
    ensure!(!rows.is_empty(), "no table starts with {HEADER}");
    Ok(rows)
}

fn draw(rows: &[Row]) -> Result<String> {
    let text = |words: &str| words.replace('&', "&amp;").replace('<', "&lt;").replace('`', "");
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" fill="#555">One 32 GiB sector on an H100; the grey bars are estimates. Shorter is better, and each pair has its own scale.</text>
"##,
        46 + ROW_HEIGHT * rows.len()
    );
    for (row, top) in rows.iter().zip((56..).step_by(ROW_HEIGHT)) {
        let [theirs, ours] = row.amounts;
        writeln!(svg, r#"<text x="16" y="{top}" font-weight="bold">{}</text>"#, text(row.measure))?;
        let gain = format!(" ({:.1} times less)", theirs / ours);
        let bars = [(row.peer, theirs, "#9aa3ad", "", 8), ("cuzk", ours, "#1565c0", &gain, 28)];
        for (name, amount, colour, note, offset) in bars {
            let name = text(name);
            let width = (FULL_BAR * amount / theirs.max(ours)).max(1.0);
            let y = top + offset;
            let baseline = top + offset + 13;
            let end = 206.0 + width;
            writeln!(
                svg,
                r#"<text x="192" y="{baseline}" text-anchor="end">{name}</text>
<rect x="200" y="{y}" width="{width:.1}" height="16" fill="{colour}"/>
<text x="{end:.1}" y="{baseline}">{amount}{note}</text>"#
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(row: &str) -> String {
        format!("Words.\n\n{HEADER} Note |\n|---|---|---|---|---|\n{row}\n\n| Other | table |\n")
    }

    #[test]
    fn bars_are_in_proportion_and_names_stay_text() {
        let svg = draw(&rows(&page("| A & B | <peer> | 10 | 2.5 | x |")).unwrap()).unwrap();
        for part in [r#"width="460.0""#, r#"width="115.0""#, "4.0 times", "A &amp; B", "&lt;peer>"]
        {
            assert!(svg.contains(part), "{svg} lacks {part}");
        }
    }

    #[test]
    fn a_missing_table_or_number_is_refused() {
        assert!(rows("No table.").is_err());
        assert!(rows(&page("| A | B | over 420 | 1 |")).is_err());
    }
}
