package standalone

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/extensions/yamlfile"
)

// frameFile has something of each kind that a port of another host can clash with, or bear on.
const frameFile = `hosts:
  - {name: a, tunnel_ip: 198.51.100.1}
  - {name: b, tunnel_ip: 198.51.100.2}
  - {name: c, tunnel_ip: 198.51.100.3}
  - {name: d}
networks:
  - {id: net, network_type: vxlan, segmentation_id: 1}
  - {id: far, network_type: vxlan, segmentation_id: 2}
  - {id: down, network_type: vxlan, segmentation_id: 3, admin_state_up: false}
  - {id: open, network_type: vxlan, segmentation_id: 4, port_security_enabled: false}
subnets: [{id: sub, network_id: net, cidr: 192.0.2.0/27}]
qos_policies: [{id: slow}]
security_groups:
  - {id: web, rules: [{direction: ingress, remote_group_id: web}, {direction: ingress, remote_group_id: db}]}
  - {id: db}
  - {id: stateless, stateful: false}
logs: [{id: log, target_id: p1, resource_id: db}]
local_ips: [{id: local, local_ip_address: 192.0.2.7, associations: [{fixed_port_id: p2}]}]
ports:
  - {id: here, network_id: net, host: a, mac_address: "02:00:00:00:01:01", security_groups: [web],
     allowed_address_pairs: [{ip_address: 192.0.2.99, mac_address: "02:00:00:00:00:05"}]}
  - {id: idle, network_id: down, host: a, mac_address: "02:00:00:00:01:02"}
`

// folder is a description that is edited at random.
type folder struct {
	t    *testing.T
	rand *rand.Rand
	path string
	// files holds the lines of each file, by name.
	files map[string][]string
}

func newFolder(t *testing.T, seed uint64) *folder {
	f := &folder{t: t, rand: rand.New(rand.NewPCG(seed, 0)), path: t.TempDir()}
	f.become(map[string][]string{
		"frame.yaml": strings.Split(strings.TrimSpace(frameFile), "\n"),
		"0.yaml":     {"ports:", `  - {id: p1, network_id: net, host: b, mac_address: "02:00:00:00:02:01", security_groups: [db]}`},
		"1.yaml":     {"ports:", `  - {id: p2, network_id: net, host: c, mac_address: "02:00:00:00:02:02", fixed_ips: [192.0.2.200]}`},
	})
	return f
}

// become writes and removes the files that differ.
func (f *folder) become(files map[string][]string) {
	for name := range f.files {
		if files[name] == nil {
			must(f.t, os.Remove(filepath.Join(f.path, name)))
		}
	}
	for name, lines := range files {
		if !slices.Equal(lines, f.files[name]) {
			put(f.t, filepath.Join(f.path, name), strings.Join(lines, "\n")+"\n")
		}
	}
	f.files = files
}

// pick mostly returns one of the usual words.
func (f *folder) pick(usual []string, rare ...string) string {
	if f.rand.IntN(12) == 0 {
		return rare[f.rand.IntN(len(rare))]
	}
	return usual[f.rand.IntN(len(usual))]
}

// port draws its values from so few that they often clash.
func (f *folder) port() string {
	ip := fmt.Sprint("192.0.2.", 1+f.rand.IntN(40))
	return fmt.Sprintf(`  - {id: p%d, mac_address: "02:00:00:00:00:%02x", network_id: %s, host: %s, fixed_ips: [%s], security_groups: [%s]%s}`,
		f.rand.IntN(40), 1+f.rand.IntN(30), f.pick([]string{"net", "net", "far", "down"}, "open", "none"),
		f.pick([]string{"b", "C", "d"}, "a", "none"),
		f.pick([]string{ip, ip, "", ip + ", 2001:db8::1"}, "192.0.2.7", "{ip_address: "+ip+", subnet_id: sub}", "{ip_address: "+ip+", subnet_id: none}"),
		f.pick([]string{"web", "db", "web, db", ""}, "web, stateless", "none"),
		f.pick([]string{"", ", admin_state_up: no", `, allowed_address_pairs: [{ip_address: 10.0.0.0/8, mac_address: "02:00:00:00:03:01"}]`},
			", qos_policy_id: slow", ", qos_policy_id: none", ", port_security_enabled: no", ", typo: 1", ", ["))
}

// edit changes one of files, or moves a port between two.
func (f *folder) edit(files map[string][]string) {
	name := f.pick([]string{"0.yaml", "1.yaml", "2.yaml", "3.yaml"}, "frame.yaml")
	lines := slices.Clone(files[name])
	if lines == nil {
		files[name] = []string{"ports:", f.port()}
		return
	}
	last, some := len(lines)-1, f.rand.IntN(len(lines))
	switch f.pick([]string{"add", "add", "replace", "drop", "move", "mutate"}, "remove", "group", "comment") {
	case "add":
		lines = append(lines, f.port())
	case "replace":
		lines[last] = f.port()
	case "drop":
		lines = slices.Delete(lines, some, some+1)
	case "move":
		if name != "0.yaml" && files["0.yaml"] != nil {
			files["0.yaml"] = append(slices.Clone(files["0.yaml"]), lines[last])
			lines = lines[:last]
		}
	case "mutate":
		swap := [][2]string{{"host: b", "host: d"}, {"host: d", "host: a"}, {"[db]", "[web]"}, {"[web]", "[db]"}, {"192.0.2.2", "192.0.2.1"}}[f.rand.IntN(5)]
		lines[some] = strings.Replace(lines[some], swap[0], swap[1], 1)
	case "group":
		lines = append([]string{fmt.Sprintf("security_groups: [{id: g%d}]", f.rand.IntN(3)), "---"}, lines...)
	case "comment":
		lines = append([]string{"# a comment"}, lines...)
	case "remove":
		lines = nil
	}
	files[name] = lines
	if len(lines) == 0 {
		delete(files, name)
	}
}

func (f *folder) loader() *loader {
	opts := hostA
	opts.Path = f.path
	return &loader{opts: opts, kinds: allKinds}
}

// confirmed loads, and if need be again as if a removal had lasted.
func confirmed(l *loader) (*view, error) {
	v, err := l.load()
	if errors.Is(err, errUnconfirmed) {
		l.missingSince = l.missingSince.Add(-confirmPause)
		return l.load()
	}
	return v, err
}

// matchWholeRead loads, and fails unless the view or the error is that of a fresh read.
func matchWholeRead(t *testing.T, l *loader) (*view, error) {
	t.Helper()
	got, err := confirmed(l)
	files, readErr := readFiles(l.opts.Path)
	must(t, readErr)
	m, wantErr := parse(files)
	if fmt.Sprint(err) != fmt.Sprint(wantErr) {
		t.Fatalf("got  %v\nwant %v", err, wantErr)
	}
	if err != nil {
		return nil, err
	}
	if want := newView(m, l.opts, l.kinds...); !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
	return got, nil
}

func TestAnyEditsEqualAWholeRead(t *testing.T) {
	const seeds, steps = 4, 120
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := newFolder(t, seed)
			l := f.loader()
			last, err := matchWholeRead(t, l)
			must(t, err)
			good, updated, refused := f.files, 0, 0
			for range steps {
				files := maps.Clone(f.files)
				for range 1 + f.rand.IntN(2) {
					f.edit(files)
				}
				f.become(files)
				before, lastText := l.index, fmt.Sprint(last.members, last.remotes, last.elsewhere)
				v, err := matchWholeRead(t, l)
				equal(t, fmt.Sprint(last.members, last.remotes, last.elsewhere), lastText)
				if err != nil {
					refused++
					f.become(good)
					v, err = matchWholeRead(t, l)
					must(t, err)
				}
				if l.index == before {
					updated++
				}
				good, last = f.files, v
			}
			if updated < steps/10 || refused < steps/10 {
				t.Errorf("only %d edits were applied in part, and %d refused", updated, refused)
			}
		})
	}
}

func TestAnEditThatKeepsSizeAndMtime(t *testing.T) {
	f := newFolder(t, 0)
	l := f.loader()
	path := filepath.Join(f.path, "0.yaml")
	info, err := os.Stat(path)
	must(t, err)
	_, err = l.load()
	must(t, err)
	rewrite := func(host string) stamp {
		put(t, path, "ports:\n"+strings.Replace(f.files["0.yaml"][1], "host: b", "host: "+host, 1)+"\n")
		must(t, os.Chtimes(path, time.Time{}, info.ModTime()))
		files, err := listFiles(path)
		must(t, err)
		return files[0].stamp
	}
	expect := func(host string) {
		t.Helper()
		v, err := l.load()
		must(t, err)
		equal(t, v.elsewhere.of("p1"), host)
	}

	// Within one tick of a coarse clock, not even the ctime changes.
	known := l.inForce[path]
	known.stamp = rewrite("c")
	l.inForce[path] = known
	expect("c")

	known = l.inForce[path]
	known.settled = true
	l.inForce[path] = known
	for rewrite("d") == known.stamp {
		// The clock has yet to tick, as it has for any file that is settled.
	}
	expect("d")
}

func TestAFileSettlesOnlyAfterATick(t *testing.T) {
	f := listed{path: t.TempDir()}
	if !keepsCtime(f.path) {
		t.Skip("no file settles on this file system")
	}
	for nanoseconds, tick := range map[int64]time.Duration{0: 2 * time.Second, 1: 10 * time.Millisecond} {
		f.stamp = stamp{ino: 1}
		f.stamp.ctime = unix.NsecToTimespec(nanoseconds)
		began := time.Now()
		first := version{}.next(f, nil, began)
		second := first.next(f, nil, began.Add(tick))
		third := second.next(f, nil, began.Add(6*tick))
		equal(t, []bool{first.settled, second.settled, third.settled}, []bool{false, false, true})
	}
}

func TestLimitsHoldOverAllFiles(t *testing.T) {
	// Both are cheap to read: the first is a comment, and the second has one long value many times.
	punctuation := "ports: [] # " + strings.Repeat(",", yamlfile.MaxItems/2)
	aliases := func(n int) string {
		text := fmt.Sprintf("ports:\n  - &p {description: %s, network_id: far, host: b, id: l%d, mac_address: '02:00:00:00:1%[2]d:00'}\n",
			strings.Repeat("x", 64*maxValues/400), n)
		for i := 1; i <= 200; i++ {
			text += fmt.Sprintf("  - {<<: *p, id: l%d-%d, mac_address: '02:00:00:00:1%[1]d:%02[2]x'}\n", n, i)
		}
		return text
	}
	for want, texts := range map[string][2]string{"list items": {punctuation, punctuation}, "values": {aliases(0), aliases(1)}} {
		f := newFolder(t, 0)
		l := f.loader()
		put(t, f.path+"/x.yaml", texts[0])
		_, err := l.load()
		must(t, err)
		put(t, f.path+"/y.yaml", texts[1])
		_, err = matchWholeRead(t, l)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the limit on %s", err, want)
		}
	}
}
