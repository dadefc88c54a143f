package agentctl

import (
	"io"
	"strings"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const actionsWord = "actions="

// printFlows gives a pipe a line a flow, each whole in itself so that grep leaves something that can be read.
// A terminal gets the flows under the titles of their tables, and folded to its width.
func (p printer) printFlows(out io.Writer, flows []control.Flow) error {
	if len(flows) == 0 {
		return nil
	}
	t := p.newFlowTable(out, "PACKETS", "BYTES")
	for _, f := range flows {
		packets := coloured(number(f.Packets), table.Faint)
		if f.Packets > 0 {
			packets.Colour = table.Bold
		}
		t.add(f, packets, coloured(number(f.Bytes), table.Faint))
	}
	return t.Flush()
}

// flowTable lists flows, with two numbers for each.
type flowTable struct {
	*table.Table
	printer
	title string
}

func (p printer) newFlowTable(out io.Writer, first, second string) *flowTable {
	t := &flowTable{printer: p}
	if p.Width == 0 {
		t.Table = p.New(out, "BRIDGE", "TABLE", "OWNER", first, second, "SERVES", "FLOW")
	} else {
		t.Table = p.New(out, first, second, "OWNER", "SERVES", "FLOW")
		t.AlignRight = []int{0, 1}
	}
	t.Highlight = p.highlightActions
	return t
}

func (t *flowTable) add(f control.Flow, first, second table.Cell) {
	if t.Width == 0 {
		t.Cells(text(f.Bridge), text(tableOf(f)), ownerOf(f), first, second, text(servesOf(f)), text(flowText(f)))
		return
	}
	if title := f.Bridge + ", table " + tableOf(f); title != t.title {
		t.title = title
		t.Cells(coloured(title, table.Bold))
	}
	serves := []rune(t.shorten(servesOf(f)))
	most := max(t.Width/5, 16)
	if len(serves) > most {
		serves = append(serves[:most-1], '~')
	}
	t.Cells(first, second, ownerOf(f), text(string(serves)), text(flowText(f)))
}

// highlightActions colours what follows "actions=" in a flow's lines.
func (p printer) highlightActions(lines []string) {
	reached := false
	for i, line := range lines {
		match, actions, found := strings.Cut(line, actionsWord)
		switch {
		case reached:
			lines[i] = p.Paint(table.Green, line)
		case found && actions == "drop":
			lines[i] = match + p.Paint(table.Red, actionsWord+actions)
		case found:
			lines[i] = match + p.Paint(table.Green, actionsWord+actions)
		}
		reached = reached || found
	}
}

func tableOf(f control.Flow) string { return strings.TrimSpace(number(f.Table) + " " + f.TableName) }

func ownerOf(f control.Flow) table.Cell {
	switch state := flowmgr.State(f.State); {
	case f.Cookie == "":
		return table.Cell{}
	case f.Owner == "":
		return coloured("FOREIGN "+f.Cookie, table.Yellow)
	case state == flowmgr.Stale:
		return coloured(f.Owner+" STALE", table.Red)
	case state == flowmgr.Learned:
		return coloured(f.Owner+" (learned)", table.Cyan)
	case pipeline.IsCoreOwner(f.Owner):
		return coloured(f.Owner, table.Cyan)
	}
	return coloured(f.Owner, table.Magenta)
}

func servesOf(f control.Flow) string {
	switch len(f.Serves) {
	case 0:
		return ""
	case 1:
		return f.Serves[0]
	}
	return f.Serves[0] + ", ..."
}

func flowText(f control.Flow) string {
	parts := []string{"priority=" + number(f.Priority)}
	if f.IdleTimeout != 0 {
		parts = append(parts, "idle_timeout="+number(f.IdleTimeout))
	}
	if f.HardTimeout != 0 {
		parts = append(parts, "hard_timeout="+number(f.HardTimeout))
	}
	if f.Match != "" {
		parts = append(parts, f.Match)
	}
	return strings.Join(parts, ",") + " " + actionsWord + f.Actions
}
