package config

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	texttable "github.com/l2agent/l2agent/internal/base/table"
)

const tableMarker = "<!-- The rest is generated: UPDATE=1 go test ./internal/daemon/config -run TestManual -->\n"

func TestManual(t *testing.T) {
	checkManual(t, L2Agent, "docs/reference/configuration.md")
	checkManual(t, OVNAgent, "docs/reference/ovnagent-options.md")
}

// checkManual compares the end of a page with the program's table.
func checkManual(t *testing.T, p *Program, page string) {
	t.Helper()
	data, err := os.ReadFile("../../../" + page)
	must(t, err)
	head, _, _ := strings.Cut(string(data), tableMarker)
	want := head + tableMarker + optionTables(t, p)
	if os.Getenv("UPDATE") != "" {
		must(t, os.WriteFile("../../../"+page, []byte(want), 0o600))
	} else if string(data) != want {
		t.Errorf("%s is out of date; run UPDATE=1 go test ./internal/daemon/config -run TestManual", page)
	}
}

// optionTables leaves the options that all programs share to the L2 agent's page.
func optionTables(t *testing.T, p *Program) string {
	t.Helper()
	var b strings.Builder
	var rows *texttable.Table
	options, group := p.table(&Config{}, machine{}), ""
	if p != L2Agent {
		shared := slices.Concat(generalOptions(&Config{}, machine{}), logOptions(&Log{}), busOptions(&RPC{}))
		options = slices.DeleteFunc(options, func(o *option) bool {
			return o.group == rabbitGroup || o.group == defaultGroup && slices.ContainsFunc(shared, func(s *option) bool { return s.name == o.name })
		})
	} else {
		options = append(options, monitoringOptions(&Monitoring{})...)
	}
	for i := 0; i < len(options); i++ {
		o := options[i]
		if o.group != group {
			group = o.group
			fmt.Fprintf(&b, "\n### %s\n\n", strings.TrimSpace(label(group, "")))
			rows = texttable.Markdown(&b, "Option", "Type", "Default", "Meaning")
		}
		names, def, help := "`"+o.name+"`", o.defText, o.help
		if def == "" && o.def != "" {
			def = "`" + o.def + "`"
		}
		switch o.support {
		case noEffect:
			for ; i+1 < len(options) && options[i+1].help == o.help; i++ {
				names += ", `" + options[i+1].name + "`"
			}
			help = "**No effect.** " + help
		case refused:
			help = "**Refused if set.** " + help
			if o.def != "" {
				help = "**Refused if true.** " + o.help
			}
		case honoured:
			var needs []string
			for _, n := range o.needs {
				needs = append(needs, n.what)
			}
			if len(needs) > 0 {
				help += " Needs: " + strings.Join(needs, "; ") + "."
			}
		}
		for _, alias := range o.aliases {
			help += " Also read as `" + strings.Replace(alias, "default.", "[DEFAULT] ", 1) + "`."
		}
		rows.Row(names, o.value.kind, def, help)
		must(t, rows.Flush())
	}
	return b.String()
}
