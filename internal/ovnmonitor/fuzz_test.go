package ovnmonitor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzNovaState(f *testing.F) {
	f.Add([]byte(`{"version":1,"active":["a","b"],"owed":["b"]}`))
	f.Add([]byte(`{"version":2}`))
	path := filepath.Join(f.TempDir(), novaStateFile)
	f.Fuzz(func(t *testing.T, text []byte) {
		testlab.BoundAllocations(t, len(text))
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		state, err := readNovaState(path)
		if err != nil {
			if !strings.HasPrefix(err.Error(), path) {
				t.Errorf("no file is named in %q", err)
			}
			return
		}
		if err := state.write(path); err != nil {
			t.Fatal(err)
		}
		if again, err := readNovaState(path); err != nil || !slices.Equal(again.Active, state.Active) || !slices.Equal(again.Owed, state.Owed) {
			t.Errorf("%+v came back as %+v, %v", state, again, err)
		}
	})
}
