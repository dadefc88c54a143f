package config

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const (
	manualPath  = "../../docs/configuration.md"
	tableMarker = "<!-- The rest is generated: UPDATE=1 go test ./internal/config -run TestManual -->\n"
)

func TestManual(t *testing.T) {
	data, err := os.ReadFile(manualPath)
	must(t, err)
	head, _, _ := strings.Cut(string(data), tableMarker)
	want := head + tableMarker + optionTables()
	if os.Getenv("UPDATE") != "" {
		must(t, os.WriteFile(manualPath, []byte(want), 0o600))
	} else if string(data) != want {
		t.Error("docs/configuration.md is out of date; run UPDATE=1 go test ./internal/config -run TestManual")
	}
}

func optionTables() string {
	var b strings.Builder
	options, group := table(&Config{}, machine{}), ""
	for i := 0; i < len(options); i++ {
		o := options[i]
		if o.group != group {
			group = o.group
			fmt.Fprintf(&b, "\n### %s\n\n| Option | Type | Default | Meaning |\n|---|---|---|---|\n", strings.TrimSpace(label(group, "")))
		}
		names, def, help := "`"+o.name+"`", o.defText, o.help
		if def == "" && o.def != "" {
			def = "`" + o.def + "`"
		}
		switch o.standing {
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
		}
		for _, alias := range o.aliases {
			help += " Also read as `" + strings.Replace(alias, "default.", "[DEFAULT] ", 1) + "`."
		}
		fmt.Fprintf(&b, "| %s | %s | %s | %s |\n", names, o.value.kind, def, help)
	}
	return b.String()
}
