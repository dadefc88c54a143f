package graph

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

const (
	busyColour, busyFill = "#1a66c2", "#e8f1fc"
	idleColour, idleFill = "#9aa3ad", "#f7f8f9"
)

func colours(packets uint64) (line, fill string) {
	if packets > 0 {
		return busyColour, busyFill
	}
	return idleColour, idleFill
}

func (t Table) counts() string {
	return several(uint64(t.Flows), "flow") + ", " + several(t.Packets, "packet")
}

func several(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// WriteDOT writes the bridges in the language of Graphviz.
func WriteDOT(w io.Writer, bridges []Bridge) error {
	var out bytes.Buffer
	out.WriteString("digraph pipeline {\n  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"];\n  edge [fontname=\"sans-serif\"];\n")
	for i, br := range bridges {
		fmt.Fprintf(&out, "  subgraph cluster_%d {\n    label=%q;\n", i, br.Name)
		for _, t := range br.Tables {
			line, fill := colours(t.Packets)
			label := strings.TrimSpace(t.title() + "\n" + t.counts() + "\n" + strings.Join(t.exits(), ", "))
			fmt.Fprintf(&out, "    b%d_%d [label=%q, color=%q, fillcolor=%q];\n", i, t.Number, label, line, fill)
			for _, l := range t.Links {
				line, _ := colours(l.Packets)
				style := map[string]string{Jump: "solid", Conntrack: "dashed", Learn: "dotted"}[l.Kind]
				fmt.Fprintf(&out, "    b%d_%d -> b%[1]d_%[3]d [label=\"%d\", color=%q, style=%s];\n", i, t.Number, l.To, l.Packets, line, style)
			}
		}
		out.WriteString("  }\n")
	}
	out.WriteString("}\n")
	_, err := out.WriteTo(w)
	return err
}
