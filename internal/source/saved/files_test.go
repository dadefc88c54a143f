package saved

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill gives every field below v a value of its own, so that a field which the format loses shows.
func fill(v reflect.Value, path string) {
	n := len(path)
	switch p := v.Addr().Interface().(type) {
	case *netip.Addr:
		*p = address(n)
		return
	case *resource.Profile, *json.RawMessage:
		return // TestAProfileIsSaved has these.
	case *netip.Prefix:
		*p = member(n).Prefix
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			fill(value, path+"."+field.Name)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), path)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), path)
	case reflect.Array:
		v.Set(reflect.ValueOf(mac(n)))
	case reflect.String:
		v.SetString("<" + path + ">")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
	}
}

func addSample[T any](u *update, c *column[T]) {
	var item T
	fill(reflect.ValueOf(&item).Elem(), c.kind)
	c.set(u, "id", item)
}

// sample has an item of each kind.
func sample() []edit {
	s, u := newState(), &update{}
	addSample(u, s.ports)
	addSample(u, s.groups)
	addSample(u, s.trunks)
	addSample(u, s.rules)
	addSample(u, s.members)
	addSample(u, s.addressGroups)
	addSample(u, s.flood)
	addSample(u, s.peers)
	addSample(u, s.fdb)
	addSample(u, s.dvrMACs)
	return u.edits
}

// load returns the files' lists as text, in order.
func load(dir string) ([]string, error) {
	_, lists, err := (&files{dir: dir}).read()
	if err != nil {
		return nil, err
	}
	edits, err := newState().restore(lists)
	return asText(edits), err
}

func asText(edits []edit) (texts []string) {
	for _, e := range edits {
		text, _ := json.Marshal(e) // It is compared.
		texts = append(texts, string(text))
	}
	slices.Sort(texts)
	return texts
}

var sampleHeader = header{owner{Host: "here", Machine: "this", Settings: "plain", Mark: "mark"}, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}

// writeSample puts half of it into a part, and half into the head.
func writeSample(t testing.TB, dir string) {
	f, edits := &files{dir: dir}, sample()
	check(t, f.write(sampleHeader, edits[:5], true))
	check(t, f.write(sampleHeader, edits[5:], false))
}

// This fails when a saved type gains a field. If a port would be safe without that field's value, write the files
// again with UPDATE=1. Otherwise the format needs a new version.
func TestFormat1OpensWhole(t *testing.T) {
	const golden = "testdata/format1"
	if os.Getenv("UPDATE") != "" {
		check(t, os.RemoveAll(golden))
		writeSample(t, golden)
	}
	dir := filepath.Join(t.TempDir(), "state")
	check(t, os.CopyFS(dir, os.DirFS(golden)))
	check(t, os.Chmod(dir, 0o700))
	h, _, err := (&files{dir: dir}).read()
	check(t, err)
	got, err := load(dir)
	if err != nil || h.header != sampleHeader || !slices.Equal(got, asText(sample())) {
		t.Errorf("got %v, %+v and\n%s", err, h.header, strings.Join(got, "\n"))
	}
}

func TestAProfileIsSaved(t *testing.T) {
	profile, err := resource.ParseProfile([]byte(`{"rack": 7}`))
	check(t, err)
	text, err := json.Marshal(portOf(source.Binding{Related: resource.Related{Profile: profile}}))
	check(t, err)
	var read port
	check(t, json.Unmarshal(text, &read))
	if !read.binding().Related.Profile.Equal(profile) {
		t.Errorf("the profile is lost in %s", text)
	}
}

func TestOnlyTheAgentsUserHasTheFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	writeSample(t, dir)
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
	check(t, os.Symlink(dir, dir+".link"))
	_, linkErr := load(dir + ".link")
	check(t, os.Chmod(dir, 0o770))
	if _, err := load(dir); err == nil || linkErr == nil {
		t.Errorf("a folder that others can write to gives %v, and a link %v", err, linkErr)
	}
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	writeSample(t, dir)
	paths, err := filepath.Glob(dir + "/*")
	if err != nil || len(paths) != 2 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		good, err := os.ReadFile(path)
		check(t, err)
		for i := 0; i < len(good); i += 7 {
			flipped := slices.Clone(good)
			flipped[i] ^= 1
			for _, bad := range [][]byte{good[:i], flipped, append(good[:i:i], make([]byte, len(good)-i)...)} {
				check(t, os.Remove(path))
				check(t, os.WriteFile(path, bad, 0o600))
				if _, err := load(dir); err == nil || errors.Is(err, fs.ErrNotExist) {
					t.Fatalf("%s was taken, with %v", bad, err)
				}
			}
		}
		check(t, os.Remove(path))
		if _, err := load(dir); err == nil || errors.Is(err, fs.ErrNotExist) != (filepath.Base(path) == headName) {
			t.Errorf("without %s: %v", path, err)
		}
		check(t, os.WriteFile(path, good, 0o600))
	}
	_, err = load(dir)
	check(t, err)
}

func sizes(t testing.TB, dir string) map[string]int64 {
	entries, err := os.ReadDir(dir)
	check(t, err)
	all := map[string]int64{}
	for _, entry := range entries {
		info, err := entry.Info()
		check(t, err)
		all[entry.Name()] = info.Size()
	}
	return all
}

func numbered(from, to int) (members []resource.AddressPair) {
	for n := from; n < to; n++ {
		members = append(members, member(n))
	}
	return members
}

func TestAChangeWritesItsOwnSizeAndTheFilesDoNotPileUp(t *testing.T) {
	const groupSize = 20_000
	inBubble(t, func(t *testing.T, r *run) {
		shift := func(by int) {
			r.change(source.Change{Members: []string{"web"}}, func(v *source.View) { v.Members["web"] = numbered(by, by+groupSize) })
			elapse(writeTime)
		}
		r.live.view.Members["web"] = numbered(0, groupSize)
		r.plug("a")
		shift(1)
		before := sizes(t, r.opts.Dir)
		shift(2)
		for name, size := range sizes(t, r.opts.Dir) {
			if before[name] == 0 || name == headName && size > 1024 {
				t.Errorf("one member has written the %d bytes of %s", size, name)
			}
		}
		for i := range 12 {
			shift(i * groupSize / 4)
		}
		if files := sizes(t, r.opts.Dir); len(files) > 6 {
			t.Errorf("the files are %v", files)
		}
		if !slices.Equal(r.onDisk().Members("web"), r.live.Members("web")) {
			t.Error("the files have other members")
		}
	})
}

func FuzzEntries(f *testing.F) {
	f.Add([]byte("[" + strings.Join(asText(sample()), ",") + "]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var entries []json.RawMessage
		if json.Unmarshal(data, &entries) != nil {
			return
		}
		lists, err := replay(entries)
		if err != nil {
			return
		}
		edits, err := newState().restore(lists)
		if err == nil && len(edits) != len(lists) {
			t.Errorf("%d lists have become %d", len(lists), len(edits))
		}
	})
}

// BenchmarkOneMember is the time from one member's removal until the agent may read it, beside a bare write to the same disk.
func BenchmarkOneMember(b *testing.B) {
	b.Run("bare write", func(b *testing.B) {
		f := &files{dir: b.TempDir()}
		for b.Loop() {
			_, err := f.writeFile(sampleHeader, func(string) string { return headName })
			check(b, err)
		}
	})
	for _, size := range []int{200, 20_000} {
		b.Run(fmt.Sprint("of ", size), func(b *testing.B) {
			live := newFakeServer()
			s := New(live, options(b, filepath.Join(b.TempDir(), "state")))
			s.Load("")
			defer s.journal.start(func() {})()
			versions := [][]resource.AddressPair{numbered(0, size), numbered(1, size+1)}
			take := func(i int) {
				live.view.Members["web"] = versions[i%2]
				s.update(func(u *update) { s.takeMembers(u, "web") })
			}
			take(0)
			take(1)
			for i := 0; b.Loop(); i++ {
				take(i)
			}
		})
	}
}
