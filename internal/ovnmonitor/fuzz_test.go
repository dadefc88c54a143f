package ovnmonitor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzLedger(f *testing.F) {
	f.Add([]byte(`{"version":1,"active":["a","b"],"owed":["b"]}`))
	f.Add([]byte(`{"version":2}`))
	path := filepath.Join(f.TempDir(), ledgerName)
	f.Fuzz(func(t *testing.T, text []byte) {
		testlab.BoundAllocations(t, len(text))
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		l, err := readLedger(path)
		if err != nil {
			if !strings.HasPrefix(err.Error(), path) {
				t.Errorf("no file is named in %q", err)
			}
			return
		}
		if err := l.write(path); err != nil {
			t.Fatal(err)
		}
		if again, err := readLedger(path); err != nil || !slices.Equal(again.Active, l.Active) || !slices.Equal(again.Owed, l.Owed) {
			t.Errorf("%+v came back as %+v, %v", l, again, err)
		}
	})
}
