package graph

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"unicode"
)

// A bridge is drawn as a column of tables. The links to one table share a rail: on the right if they lead down,
// on the left if they lead up. Unlike a layered layout, that stays legible however the tables loop.
const (
	boxWidth, boxHeight, rowHeight = 440, 42, 50
	railGap, margin, top           = 14, 24, 76
	// lineLength is the number of small characters that fit in a box.
	lineLength = 63
)

// rail gathers the links to one table from one side.
type rail struct {
	to, first, last int
	down            bool
	lane            int
	feeders         []feeder
}

type feeder struct {
	row int
	Link
}

// rails gives each rail the innermost lane that is free for its length, short ones first.
func (br *Bridge) rails() (rails []*rail, left, right int) {
	for row, t := range br.Tables {
		for _, l := range t.Links {
			to, _ := br.index(l.To)
			i := slices.IndexFunc(rails, func(r *rail) bool { return r.to == to && r.down == (to > row) })
			if i < 0 {
				i, rails = len(rails), append(rails, &rail{to: to, first: to, last: to, down: to > row})
			}
			r := rails[i]
			r.first, r.last, r.feeders = min(r.first, row), max(r.last, row), append(r.feeders, feeder{row, l})
		}
	}
	slices.SortStableFunc(rails, func(a, b *rail) int { return cmp.Compare(a.last-a.first, b.last-b.first) })
	for i, r := range rails {
		taken := func(o *rail) bool {
			return o.down == r.down && o.lane == r.lane && o.first < r.last && r.first < o.last
		}
		for r.lane = 1; slices.ContainsFunc(rails[:i], taken); {
			r.lane++
		}
		if r.down {
			right = max(right, r.lane)
		} else {
			left = max(left, r.lane)
		}
	}
	return rails, left, right
}

// WriteSVG draws the bridges side by side.
func WriteSVG(w io.Writer, bridges []Bridge) error {
	var body bytes.Buffer
	x, rows := margin, 0
	for _, br := range bridges {
		rails, left, right := br.rails()
		x += (left + 1) * railGap
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-size="17" font-weight="bold">%s</text>`+"\n", x, top-12, escape(br.Name))
		// What has carried packets is drawn over what has not.
		for _, busy := range []bool{false, true} {
			for _, r := range rails {
				r.draw(&body, x, busy)
			}
		}
		for row, t := range br.Tables {
			t.draw(&body, x, top+row*rowHeight)
		}
		x, rows = x+boxWidth+(right+1)*railGap+margin, max(rows, len(br.Tables))
	}
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="monospace" font-size="11">
<title>The tables and their links</title>
<rect width="100%%" height="100%%" fill="white"/>
<text x="%[3]d" y="20">Links lead down on the right and up on the left. Blue has carried packets.</text>
<text x="%[3]d" y="35">A dashed link goes through conntrack; a dotted one learns flows.</text>
%[4]s</svg>
`, max(x, boxWidth+4*margin), top+rows*rowHeight+margin, margin, &body)
	return err
}

// draw draws those of the rail's links that have carried packets, or those that have not. A link leaves a box in
// the half nearer to its end, and arrives in the half nearer to its start.
func (r *rail) draw(out *bytes.Buffer, x int, busy bool) {
	edge, side, leave, arrive := x+boxWidth, 1, boxHeight-11, 11
	if !r.down {
		edge, side, leave, arrive = x, -1, arrive, leave
	}
	lane, end := edge+side*(r.lane*railGap+6), top+r.to*rowHeight+arrive
	for _, f := range r.feeders {
		if f.Packets > 0 != busy {
			continue
		}
		colour, _ := colours(f.Packets)
		width, start := 1, top+f.row*rowHeight+leave
		if busy {
			width = 2
		}
		dashes := map[string]string{Jump: "none", Conntrack: "6 3", Learn: "2 3"}[f.Kind]
		fmt.Fprintf(out, `<g fill="%s"><title>%s to table %d: %d packets</title>`, colour, f.Kind, f.To, f.Packets)
		fmt.Fprintf(out, `<path d="M%d %dH%dV%dH%d" fill="none" stroke="%s" stroke-width="%d" stroke-dasharray="%s"/>`,
			edge, start, lane, end, edge+side*8, colour, width, dashes)
		fmt.Fprintf(out, `<circle cx="%d" cy="%d" r="3"/><path d="M%d %dl%d -4v8z"/></g>`+"\n", lane, start, edge, end, side*9)
	}
}

func (t Table) draw(out *bytes.Buffer, x, y int) {
	line, fill := colours(t.Packets)
	fmt.Fprintf(out, `<g><title>%s&#10;%s</title><rect x="%d" y="%d" width="%d" height="%d" rx="5" stroke="%s" fill="%s"/>`,
		escape(strings.Join(t.Owners, ", ")), t.Ways(), x, y, boxWidth, boxHeight, line, fill)
	fmt.Fprintf(out, `<text x="%d" y="%d" font-size="13" font-weight="bold">%s</text>`, x+9, y+17, escape(clip(t.title(), 28)))
	fmt.Fprintf(out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, x+boxWidth-9, y+17, t.counts())
	if ways := t.Ways(); ways != "" {
		fmt.Fprintf(out, `<text x="%d" y="%d" fill="#444">%s</text>`, x+9, y+34, clip("→ "+ways, lineLength))
	}
	out.WriteString("</g>\n")
}

func clip(text string, length int) string {
	if runes := []rune(text); len(runes) > length {
		return string(runes[:length-1]) + "…"
	}
	return text
}

// escape also drops the characters that XML has no way to hold.
func escape(text string) string {
	return html.EscapeString(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, text))
}
