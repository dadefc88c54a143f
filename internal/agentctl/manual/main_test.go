package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/agentctl"
)

func TestEveryCommandHasAPage(t *testing.T) {
	dir := t.TempDir()
	if err := write(dir); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"man1/agentctl.1": "3  no agent is running", "completions/agentctl.bash": "__start_agentctl",
		"completions/_agentctl": "#compdef agentctl", "completions/agentctl.fish": "complete -c agentctl",
	}
	for _, cmd := range agentctl.Command().Commands() {
		want["man1/agentctl-"+cmd.Name()+".1"] = ".SH SYNOPSIS"
	}
	for name, part := range want {
		if text, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !strings.Contains(string(text), part) {
			t.Errorf("%s lacks %q: %v", name, part, err)
		}
	}
}
