package agentctl

import (
	"io"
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
			found, args, err := Command().Find(strings.Fields(rest))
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

func TestADaemonThatLacksTheCommand(t *testing.T) {
	var errs strings.Builder
	if code := Run([]string{"diff", "--daemon", ovnagent}, io.Discard, &errs); code != exitUsage || !strings.Contains(errs.String(), "a command of l2agent") {
		t.Errorf("exit code %d: %s", code, &errs)
	}
}
