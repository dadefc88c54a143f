package agentctl

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func TestAHostsNameStaysText(t *testing.T) {
	s := &session{stderr: io.Discard}
	ran := filepath.Join(t.TempDir(), "ran")
	command := "printf %s {host} >" + ran + "; :"
	for _, host := range []string{"a;b", "$(b)", "a b", "-oOption", "a\nb", "a'", "a\n", ""} {
		_, err := s.traceThere(t.Context(), command, control.Hop{Host: host})
		if _, absent := os.Stat(ran); err == nil || absent == nil {
			t.Fatalf("the command has run for host %q: %v", host, err)
		}
	}
	_, _ = s.traceThere(t.Context(), command, control.Hop{Host: "node-1.example"})
	if got, err := os.ReadFile(ran); string(got) != "node-1.example" {
		t.Errorf("the command got %q: %v", got, err)
	}
}
