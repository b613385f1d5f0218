package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestARangesFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00::1/128")}
	path := filepath.Join(t.TempDir(), "ranges")
	for _, text := range []string{
		"10.1.0.0/16\nfd00::1", "\ufeff# lab\r\n10.1.0.0/16 # one\r\n\r\n\tFD00::1\r\n", "10.1.0.0/16\rfd00::1\r", "10.1.0.0/16,\u00a0fd00::1,",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readRanges([]string{"@" + path}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func FuzzParseRanges(f *testing.F) {
	for _, text := range []string{"10.0.0.0/8, ::1 # x\r\n1.2.3.4", "fe80::1%eth0", "1.2.3.4/33", "\n\n010.0.0.1", "::ffff:1.2.3.4/100"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ranges, line, err := parseRanges(text)
		if err != nil {
			rows := strings.Split(unixLines(text), "\n")
			if _, _, again := parseRanges(rows[line-1]); again == nil || ranges != nil {
				t.Fatalf("%q: line %d is blamed for %v", text, line, err)
			}
			return
		}
		if again, _, err := parseRanges(strings.Trim(fmt.Sprint(ranges), "[]")); err != nil || !slices.Equal(again, ranges) {
			t.Fatalf("%q: %v came back as %v, %v", text, ranges, again, err)
		}
		if e := (policy.Egress{Ranges: ranges}); e.Check() == nil && e.Compile().Granted.Ranges() == nil {
			t.Fatalf("%q is a sound grant, and allows nothing", text)
		}
	})
}

func FuzzParsePorts(f *testing.F) {
	for _, text := range []string{"443", " 8000-8099 ", "0", "65536", "-1", "1-2-3", "9-8", "+80", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ports, err := parsePorts([]string{text})
		if err != nil {
			return
		}
		if again, err := parsePorts([]string{ports[0].String()}); err != nil || !slices.Equal(again, ports) || strings.Trim(strings.TrimSpace(text), "0123456789-") != "" {
			t.Fatalf("%q: %v came back as %v, %v", text, ports, again, err)
		}
	})
}
