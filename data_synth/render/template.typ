// The look of every document. `d`, the design, is defined before this file, and the items follow it.
// Each item must become exactly one child of the PDF's structure tree, because that is how it is found again.

#set document(date: none)
#set page(
  width: d.width, height: d.height, margin: (x: d.side, y: d.top), columns: d.columns,
  header-ascent: 35%, footer-descent: 35%,
)
#set columns(gutter: d.gutter)
// Without `fallback`, typst uses only the fonts that we name, and we know which characters those have.
#set text(
  font: d.body, size: d.size, lang: d.lang, fallback: false, hyphenate: d.hyphenate, overhang: false,
  top-edge: 0.8em, bottom-edge: -0.2em, cjk-latin-spacing: none,
)
#set par(justify: d.justify, leading: d.leading, spacing: d.gap)
#set block(spacing: d.gap)
#set super(typographic: false, size: 0.68em, baseline: -0.36em)
#set sub(typographic: false, size: 0.68em, baseline: 0.16em)
#set heading(outlined: false, bookmarked: true)
#show math.equation: set text(font: d.maths, top-edge: "bounds", bottom-edge: "bounds")
#show heading: set par(justify: false, leading: 0.25em)
#show heading: set text(font: d.headings, fill: d.accent, hyphenate: false)
#show heading: it => block(
  above: 1.5 * d.size, below: d.gap, sticky: true, breakable: false,
  text(size: d.titles.at(it.level - 1), it.body),
)
#show footnote.entry: it => block(breakable: false, text(size: 0.85 * d.size, hyphenate: false, it.note.body))

// Formulas see these names too, so none may be one of typst's own, such as `mono` or `thick`.
#let typewriter(body) = text(font: d.mono, size: 0.85em, hyphenate: false, ligatures: false, body)
#let link(body) = text(fill: d.accent, body)
// The CJK font comes in one weight.
#let heavy(body) = context text(stroke: 0.028em + text.fill, body)
#let note(mark, body) = footnote(numbering: _ => mark, super(mark) + " " + body)

#let aside(body) = block(
  width: 100%, inset: (left: d.aside), outset: (y: d.gap / 2), stroke: (left: 1.5pt + luma(160)), body,
)
#let paragraph(indent, body) = par(first-line-indent: (amount: indent, all: true), body)
#let item(marker, body) = block(above: 0.75 * d.gap, list(marker: marker, body-indent: 0.55em, body))
#let caption(body) = align(center, par(justify: false, text(size: 0.9em, hyphenate: false, body)))
#let picture(path, width) = align(center, image(path, width: width, alt: "figure"))

// A formula that is too wide shrinks, but stays legible. Past that it overflows, and is left out.
#let display-formula(room, latex, body) = context {
  let formula = math.equation(block: true, alt: latex, body)
  let factor = calc.clamp(room / (measure(formula).width + 2pt), 0.62, 1)
  block(width: 100%, breakable: false, above: 1.1em, below: 1.1em, text(size: factor * 1em, formula))
}
#let inline-formula(latex, body) = box(math.equation(alt: latex, body))

// A break falls only between two of the `groups` of lines.
#let listing(size, ..groups) = block(
  width: 100%, inset: if d.code == "none" { 0pt } else { 4pt },
  fill: if d.code == "fill" { luma(240) }, stroke: if d.code == "box" { 0.5pt + luma(120) },
  {
    show raw: _ => {
      set text(font: d.mono, size: size, hyphenate: false, ligatures: false)
      set par(justify: false, leading: 0.3em)
      for group in groups.pos() { block(breakable: false, spacing: 0.3em, group) }
    }
    raw("", block: true)
  },
)

#let tabular(size, widths, rules, header, rows, ..cells) = block(above: 1.1em, below: 1.3em, {
  set text(size: size, hyphenate: false)
  set par(justify: false, leading: 0.25em)
  let ends = if rules != "grid" { (0, rows).map(y => table.hline(y: y, stroke: 0.9pt)) } else { () }
  table(
    columns: widths, inset: d.padding,
    stroke: (_, y) => if rules == "grid" { 0.5pt } else if rules == "rows" or y == header { (top: 0.4pt) },
    fill: (_, y) => if y < header { if d.shaded { luma(222) } } else if rules == "stripes" and calc.odd(y) { luma(240) },
    ..cells, ..ends,
  )
})

// Running heads and page numbers are artifacts, outside the structure tree.
#let margin(..slots) = text(size: 0.85 * d.size, hyphenate: false, {
  for (side, body) in slots.pos() { place(side, body) }
})
