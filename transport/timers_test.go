package transport

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func TestGossipPaceFollowsRoundTripAndSize(t *testing.T) {
	for _, c := range []struct {
		present, slowest time.Duration
		members          int
		want             pace
	}{
		{0, ms, 3, pace{time.Second, false}},
		{time.Second, ms, 100, pace{time.Second, true}},
		{time.Second, 300 * ms, 3, pace{2 * time.Second, false}},
		{2 * time.Second, 160 * ms, 3, pace{2 * time.Second, false}},
		{2 * time.Second, ms, 3, pace{time.Second, false}},
		{0, time.Minute, 3, pace{16 * time.Second, false}},
	} {
		if got := (pace{probe: c.present}).suited(c.slowest, c.members); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestSilenceIsJudgedByTheRoundTrip(t *testing.T) {
	for _, c := range []struct {
		silence, rtt time.Duration
		want         health
	}{
		{130 * ms, 0, answeringWell},
		{200 * ms, 0, stalled},
		{2 * time.Second, 0, mute},
		{11 * time.Second, 0, dead},
		{1200 * ms, 300 * ms, answeringWell},
		{4 * time.Second, 300 * ms, stalled},
		{11 * time.Second, 300 * ms, mute},
	} {
		if got := diagnose(int(c.silence/checkInterval(c.rtt)), c.rtt); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestExactlyOneTwinYields(t *testing.T) {
	const delay = 150 * ms
	for _, c := range []struct {
		gap, uptime              time.Duration
		olderLosesLot            bool
		olderStops, youngerStops bool
	}{
		{time.Second, 2 * time.Second, true, false, true},
		{time.Second, time.Hour, true, false, true},
		{10 * ms, time.Second, true, false, false},
		{10 * ms, twinWindow, true, true, false},
		{10 * ms, twinWindow, false, false, true},
	} {
		older := yields(c.uptime, delay+c.gap, 2*delay, c.olderLosesLot)
		younger := yields(c.uptime-c.gap, delay-c.gap, 2*delay, !c.olderLosesLot)
		if older != c.olderStops || younger != c.youngerStops {
			t.Errorf("%+v: the older yields: %v, the younger: %v", c, older, younger)
		}
	}
}

func TestSearchIsQuickForAWaiterAndSparingOnAMeter(t *testing.T) {
	if knock, _ := pacing(forOpenCall, false, 10*time.Second, ms); knock > 100*ms {
		t.Errorf("after ten seconds a waiter's knocks are %v apart", knock)
	}
	if knock, detour := pacing(forAnchor, true, time.Hour, ms); knock < 30*time.Second || detour < 3*time.Minute {
		t.Errorf("a metered node tries a dead anchor every %v and %v", knock, detour)
	}
	if knock, detour := pacing(forOpenCall, false, 0, 300*ms); knock < 150*ms || detour < 600*ms {
		t.Errorf("on a slow link the first gaps are %v and %v", knock, detour)
	}
}
