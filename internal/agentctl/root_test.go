package agentctl

import (
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	root := Command()
	for _, cmd := range append(root.Commands(), root) {
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.Name())
		}
		for line := range strings.Lines(cmd.Example) {
			rest, plainCall := strings.CutPrefix(line, "  agentctl ")
			if !plainCall {
				continue
			}
			rest = strings.FieldsFunc(rest, func(r rune) bool { return strings.ContainsRune("|>&#", r) })[0]
			found, args, err := Command().Find(regexp.MustCompile(`'[^']*'|\S+`).FindAllString(rest, -1))
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}

func TestWrongUsageNamesTheRemedy(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "l2agent.sock")
	for line, want := range map[string]string{
		"diff --daemon ovnagent":             "a command of l2agent",
		"agents":                             "--socket is that of l2agent, and agents is a command of ovnmonitor",
		"status --timeout 0":                 "--timeout must be above zero",
		"trace --from a --to b --tcp 70000":  "up to 65535",
		"trace --from a --to b --udp domain": "up to 65535",
		"trace --from a":                     `Run "agentctl trace --help"`,
		"none-such":                          `Run "agentctl --help"`,
	} {
		var errs strings.Builder
		if code := Run(append(strings.Fields(line), "--socket", socket), io.Discard, &errs); code != exitUsage || !strings.Contains(errs.String(), want) {
			t.Errorf("%s: exit code %d: %s", line, code, &errs)
		}
	}
}

func TestEachCommandHasAFileAndIsListed(t *testing.T) {
	var want []string
	for _, cmd := range Command().Commands() {
		if cmd.Name() != "completion" { // It is cobra's own.
			want = append(want, "cmd_"+strings.ReplaceAll(cmd.Name(), "-", "_")+".go")
		}
	}
	files, _ := filepath.Glob("cmd_*.go") // The pattern is well formed.
	files = slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") })
	if !slices.Equal(files, want) {
		t.Errorf("the files are %v, and the list in commands.go calls for %v", files, want)
	}
}
