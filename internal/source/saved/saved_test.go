package saved

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestTheServerHasAHeadStart(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		first.plug("a")
		r := first.afterPowerCut()
		r.Follow("a")
		elapse(firstAnswerWait - time.Millisecond)
		r.expectRules("a")
		elapse(time.Millisecond)
		r.expectRules("a", "22", "80")
		if h := r.Health(); !r.Port("a").Saved || !r.heard.Take().All || h.Ready || h.SavedAt.IsZero() {
			t.Errorf("on saved state: %+v", h)
		}

		r = first.afterPowerCut()
		r.Follow("a")
		r.answer()
		elapse(allAnswersWait - time.Second)
		r.expectRules("a")
		elapse(time.Second)
		r.expectRules("a", "22", "80")

		r = first.afterPowerCut()
		r.change(source.Change{}, func(*source.View) { r.live.health.Loading = true })
		elapse(time.Minute)
		r.expectRules("a")
	})
}

func TestTheServersWordWinsPortByPort(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		for _, id := range []string{"a", "b", "c"} {
			first.plug(id)
		}
		r := first.recovered()
		r.Follow("a", "b", "c")
		r.answer()
		r.heard.Take()
		r.change(source.Change{Ports: []string{"a", "b"}}, func(v *source.View) {
			v.Ports["a"] = bound("a", "web")
			v.Ports["b"] = source.Binding{State: source.Unbound, Reason: "moved"}
			v.Groups["web"] = allowing("web", 80)
		})
		elapse(3 * writeTime)
		if c := r.heard.Take(); !slices.Equal(c.Ports, []string{"a", "b"}) || !slices.Equal(c.SecurityGroups, []string{"web"}) {
			t.Errorf("the agent heard %+v", c)
		}
		r.expectRules("a", "80")
		r.expectRules("c", "80")
		if r.Port("a").Saved || r.Port("b").Reason != "moved" || !r.Port("c").Saved || !strings.HasPrefix(r.Health().Problem, "1 port(s)") {
			t.Errorf("%+v", r.Health())
		}
		r.recovered().expectRules("b")
		r.plug("c")
		if h := r.Health(); h != (source.Health{Ready: true}) {
			t.Errorf("with all answers: %+v", h)
		}
	})
}

func TestAPortsOwnDetailsWinBeforeItsGroupsAreKnown(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		first.live.view.Members["web"] = numbered(1, 3)
		first.plug("a")
		r := first.recovered()
		r.Follow("a")
		r.heard.Take()
		details := bound("a", "new", "web").Port
		details.AllowedAddressPairs = numbered(7, 8)
		details.DeviceID = "changed"
		r.change(source.Change{Ports: []string{"a"}, SecurityGroups: []string{"web"}}, func(v *source.View) {
			v.Ports["a"] = source.Binding{Partial: &details}
			v.Groups["web"] = allowing("web", 80)
			r.live.loading = "web"
		})
		elapse(writeTime)
		for _, s := range []*run{r, r.recovered()} {
			s.expectRules("a", "80")
			p := s.Port("a").Port
			if p.DeviceID != "changed" || len(p.SecurityGroups) != 1 || len(p.AllowedAddressPairs) != 0 || len(s.Members("web")) != 2 {
				t.Errorf("the port is %+v, and the members are %v", p, s.Members("web"))
			}
		}
		if c := r.heard.Take(); !slices.Equal(c.Ports, []string{"a"}) {
			t.Errorf("the agent heard %+v", c)
		}
	})
}

func TestWhatTheServerNeverConfirmsGoes(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		first.live.view.Remotes["red"] = source.Remotes{Flood: []netip.Addr{address(101)}, Complete: true}
		first.plug("a")
		first.plug("b")
		r := first.recovered()
		elapse(2 * unconfirmedLife)
		r.live.view.Groups = first.live.view.Groups
		r.change(source.Change{Ports: []string{"a"}}, func(v *source.View) { v.Ports["a"] = bound("a", "web") })
		r.answer()
		if r.Port("b").State != source.Bound || len(r.Remotes("red").Flood) != 1 {
			t.Fatal("something has gone while the server was away")
		}
		elapse(unconfirmedLife)
		next := r.recovered(func(o *Options) { o.MaxAge = 2 * time.Minute })
		next.expectRules("a", "22", "80")
		next.expectRules("b")
		if flood := next.Remotes("red").Flood; len(flood) > 0 {
			t.Errorf("it still floods to %v", flood)
		}
	})
}

func TestSavedRemotesCountUntilTheTableIsComplete(t *testing.T) {
	entry := func(port, host int) source.FDBEntry {
		return source.FDBEntry{MAC: mac(port), IP: address(port), Endpoint: address(host)}
	}
	inBubble(t, func(t *testing.T, r *run) {
		tell := func(remotes source.Remotes) {
			r.change(source.Change{Remotes: []string{"red"}}, func(v *source.View) { v.Remotes["red"] = remotes })
			elapse(3 * writeTime)
		}
		expect := func(want source.Remotes) {
			t.Helper()
			if got := r.Remotes("red"); !reflect.DeepEqual(got, want) {
				t.Fatalf("got %+v, want %+v", got, want)
			}
		}
		r.plug("a")
		old := source.Remotes{Flood: []netip.Addr{address(101)}, FDB: []source.FDBEntry{entry(1, 101), entry(2, 101)}}
		tell(old)
		expect(old)
		r = r.recovered()
		expect(old)
		now := source.Remotes{Flood: []netip.Addr{address(102)}, FDB: []source.FDBEntry{entry(2, 102)}}
		tell(now)
		expect(source.Remotes{Flood: []netip.Addr{address(101), address(102)}, FDB: []source.FDBEntry{entry(1, 101), entry(2, 102)}})
		now.Complete = true
		tell(now)
		expect(now)
	})
}

func TestAnUnpluggedPortIsKeptCurrentUntilItLeaves(t *testing.T) {
	inBubble(t, func(t *testing.T, r *run) {
		r.plug("a")
		r.Forget("a")
		if plugged, followed := r.live.plugged["a"]; plugged || !followed {
			t.Fatal("the server is not asked to keep the port")
		}
		r.setRules(80)
		elapse(writeTime)
		r.recovered().expectRules("a", "80")
		r.change(source.Change{Ports: []string{"a"}}, func(v *source.View) { v.Ports["a"] = source.Binding{State: source.Unbound} })
		elapse(writeTime)
		r.recovered().expectRules("a")
		if len(r.live.plugged) > 0 || len(r.journal.lists) > 0 {
			t.Errorf("left over: %v, %v", r.live.plugged, slices.Collect(maps.Keys(r.journal.lists)))
		}
	})
}

func TestTrunks(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		setSubports := func(ids ...string) {
			trunk := source.Trunk{ID: "t", ParentID: "p", Generation: 1}
			for i, id := range ids {
				trunk.Subports = append(trunk.Subports, source.Subport{PortID: id, SegmentationType: "vlan", SegmentationID: i + 1, State: source.Bound})
			}
			first.live.edit(func() { first.live.trunks["p"] = trunk })
			first.live.notifyTrunk("p")
			elapse(3 * writeTime)
		}
		first.FollowTrunk("p")
		for _, id := range []string{"p", "a", "b"} {
			first.plug(id)
		}
		setSubports("a", "b")
		first.ForgetTrunk("p")
		first.Forget("p")
		setSubports("a")

		r := first.recovered()
		r.FollowTrunk("p")
		got, known := r.Trunk("p")
		want := source.Trunk{ID: "t", ParentID: "p", Subports: []source.Subport{{PortID: "a", SegmentationType: "vlan", SegmentationID: 1, MAC: mac('a')}}}
		if !known || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		r.ReportTrunk(got, source.TrunkError)
		r.live.edit(func() { r.live.trunks = first.live.trunks })
		got, _ = r.Trunk("p")
		r.ReportTrunk(got, source.TrunkActive)
		if !slices.Equal(r.live.trunkReports, []source.TrunkStatus{source.TrunkActive}) {
			t.Errorf("the server heard %q", r.live.trunkReports)
		}

		first.change(source.Change{Ports: []string{"p"}}, func(v *source.View) { v.Ports["p"] = source.Binding{State: source.Unbound} })
		elapse(writeTime)
		if _, known := first.recovered().Trunk("p"); known || len(first.live.followedTrunks) > 0 {
			t.Error("the trunk has outlived its parent")
		}
	})
}

func TestWhoseStateItIs(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		first.plug("a")
		for reason, change := range map[string]func(*Options){
			"another machine": func(o *Options) { o.Machine = "clone" },
			`host "here"`:     func(o *Options) { o.Host = "there" },
			"other settings":  func(o *Options) { o.Settings = "fancy" },
		} {
			r := first.recovered(change)
			r.expectRules("a")
			if problem := r.Health().Problem; !strings.Contains(problem, reason) || r.Mark() == first.Mark() {
				t.Errorf("%s: the problem is %q, or the mark is the same", reason, problem)
			}
		}
		first.recovered().expectRules("a", "22", "80")
	})
}

func TestAgeCountsFromWhenTheServerWasLastHeard(t *testing.T) {
	inBubble(t, func(t *testing.T, first *run) {
		limit := func(age time.Duration) func(*Options) { return func(o *Options) { o.MaxAge = age } }
		first.plug("a")
		elapse(10 * time.Minute)
		first.recovered(limit(2*time.Minute)).expectRules("a", "22", "80")
		first.change(source.Change{}, func(*source.View) { first.live.health.Disconnected = true })
		elapse(5 * time.Minute)
		first.change(source.Change{}, func(*source.View) { first.live.health = source.Health{Ready: true, Behind: true} })
		elapse(5 * time.Minute)
		tooOld := first.recovered(limit(9 * time.Minute))
		tooOld.expectRules("a")
		if problem := tooOld.Health().Problem; !strings.Contains(problem, "raise [agent] saved_state_max_age") {
			t.Errorf("the problem is %q", problem)
		}
		// The remedy works, and a run on saved state makes it no younger.
		onSaved := tooOld.recovered()
		onSaved.expectRules("a", "22", "80")
		elapse(10 * time.Minute)
		onSaved.recovered(limit(19 * time.Minute)).expectRules("a")
	})
}

func TestAStateFromTheFutureHasNoAge(t *testing.T) {
	inBubble(t, func(t *testing.T, r *run) {
		r.plug("a")
		r.stop()
		h := r.journal.header
		h.Confirmed = time.Now().Add(2 * maxClockStep)
		if err := r.disk.write(h, nil, false); err != nil {
			t.Fatal(err)
		}
		r.recovered().expectRules("a")
	})
}

func TestOnlyARevocationWaitsForTheDisk(t *testing.T) {
	inBubble(t, func(t *testing.T, r *run) {
		r.plug("a")
		r.setRules(22, 80, 90)
		r.expectRules("a", "22", "80", "90")
		elapse(writeTime)
		r.setRules(80)
		r.expectRules("a", "22", "80", "90")
		elapse(writeTime)
		r.expectRules("a", "80")
	})
}

func TestABadDiskStopsNothingAndLeavesNothingOutdated(t *testing.T) {
	for name, fault := range map[string]func(*disk, bool){
		"full":      func(d *disk, on bool) { d.full.Store(on) },
		"read-only": func(d *disk, on bool) { d.readOnly.Store(on) },
		"hung":      func(d *disk, on bool) { d.hung.Store(on) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *run) {
				r.plug("a")
				fault(r.disk, true)
				r.setRules(80)
				elapse(diskWait)
				r.expectRules("a", "80")
				r.recovered().expectRules("a")
				r.setRules(90)
				elapse(writeTime)
				r.expectRules("a", "90")
				if r.Health().NotSaving == nil {
					t.Error("there is no problem")
				}

				mark := r.Mark()
				r.heard.Take()
				<-r.heard.Bell
				fault(r.disk, false)
				elapse(writeRetries.Max)
				r.recovered().expectRules("a", "90")
				if r.Health().NotSaving != nil || r.Mark() != mark && len(r.heard.Bell) == 0 {
					t.Errorf("the problem is %v, or the agent has not heard of the mark", r.Health().NotSaving)
				}
			})
		})
	}
}

// allowed lists what a Source lets these ports do, and where it sends their broadcasts.
func allowed(s source.Source, ids []string) set.Set[string] {
	all := set.Of[string]()
	v := source.ViewOf(s, ids)
	for id, b := range v.Ports {
		if b.State != source.Bound {
			continue
		}
		all.Add(fmt.Sprint(id, b.Port))
		for _, host := range s.Remotes(b.Port.NetworkID).Flood {
			all.Add(fmt.Sprint(id, host))
		}
		for _, group := range b.Port.SecurityGroups {
			for _, rule := range v.Groups[group].Rules {
				for _, from := range v.Members[rule.RemoteGroupID] {
					all.Add(fmt.Sprint(id, rule, from))
				}
				for _, from := range v.AddressGroups[rule.RemoteAddressGroupID] {
					all.Add(fmt.Sprint(id, rule, from))
				}
			}
		}
	}
	return all
}

// changeAtRandom leaves each list with some of a few items.
func (r *run) changeAtRandom(random *rand.Rand, id string) {
	some := func() []int {
		return slices.DeleteFunc([]int{1, 2, 3, 4}, func(int) bool { return random.IntN(3) == 0 })
	}
	group := []string{"web", "db"}[random.IntN(2)]
	var c source.Change
	r.live.edit(func() {
		v := &r.live.view
		switch random.IntN(7) {
		case 0:
			c.Ports = []string{id}
			v.Ports[id] = source.Binding{State: source.Unbound}
		case 1, 2:
			c.Ports = []string{id}
			v.Ports[id] = bound(id, group)
		case 3:
			c.SecurityGroups = []string{group}
			v.Groups[group] = allowing(group, some()...)
		case 4:
			c.Members = []string{group}
			v.Members[group] = convert(some(), member)
		case 5:
			c.AddressGroups = []string{group}
			v.AddressGroups[group] = convert(some(), func(n int) netip.Prefix { return member(n).Prefix })
		default:
			c.Remotes = []string{"red"}
			v.Remotes["red"] = source.Remotes{Flood: convert(some(), address), Complete: true}
		}
	})
	r.change(c, func(*source.View) {})
}

func convert[T any](numbers []int, to func(int) T) (items []T) {
	for _, n := range numbers {
		items = append(items, to(n))
	}
	return items
}

// onDisk reads the files as they are at this moment.
func (r *run) onDisk() source.Source {
	s := New(newFakeServer(), r.opts)
	s.Load(r.Mark())
	s.inUse = true
	return s
}

func TestAPowerCutAtAnyMomentAllowsNothingMore(t *testing.T) {
	ids := []string{"a", "b", "c"}
	for seed := range uint64(8) {
		inBubble(t, func(t *testing.T, r *run) {
			random := rand.New(rand.NewPCG(seed, 0))
			r.live.view.Groups = map[string]source.SecurityGroup{"web": allowing("web", 1, 2), "db": allowing("db", 3, 4)}
			for step := range 80 {
				id := ids[random.IntN(len(ids))]
				switch random.IntN(6) {
				case 0:
					elapse(3 * writeTime) // The clock stands still for a goroutine that waits for a mutex.
					r.Follow(id)
				case 1:
					elapse(3 * writeTime)
					r.Forget(id)
				default:
					r.changeAtRandom(random, id)
				}
				elapse(time.Duration(random.IntN(3)) * writeTime / 2)
				inForce := allowed(r, ids)
				for item := range allowed(r.onDisk(), ids) {
					if !inForce.Has(item) {
						t.Fatalf("seed %d, step %d: the files allow %s", seed, step, item)
					}
				}
			}
			elapse(5 * writeTime)
			want := allowed(r.live, slices.Collect(maps.Keys(r.live.plugged)))
			if !maps.Equal(allowed(r, ids), want) || !maps.Equal(allowed(r.onDisk(), ids), want) {
				t.Errorf("seed %d: the agent reads %v and the files have %v, want %v", seed, allowed(r, ids), allowed(r.onDisk(), ids), want)
			}
		})
	}
}

func TestSettingsIncludeTheResourcesThatAreFollowed(t *testing.T) {
	inBubble(t, func(t *testing.T, r *run) {
		r.plug("a")
		s := New(newFakeServer(), r.opts)
		s.Subscribe(resource.QoSPolicies)
		s.Load(r.Mark())
		synctest.Wait()
		if problem := s.Health().Problem; !strings.Contains(problem, "other settings") {
			t.Errorf("the problem is %q", problem)
		}
	})
}
