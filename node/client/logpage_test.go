package client

import (
	"testing"
	"unicode/utf8"
)

func FuzzParseLogCursor(f *testing.F) {
	for _, seed := range []string{"1.0.0", "2.4096.17", "0.0.0", "1.-1.0", "1.0.0 ", "01.0.0", "1.99999999999999999999.0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := ParseLogCursor(text); err == nil && (c.String() != text || c.Attempt < 1 || c.Offset < 0 || c.Skip < 0) {
			t.Fatalf("%q was read as %+v", text, c)
		}
	})
}

func FuzzPagesAddUp(f *testing.F) {
	f.Add("a€b😀😀c", uint8(0))
	f.Add("\x80\x80\x80\x80\x80\x80\x80", uint8(1))
	f.Fuzz(func(t *testing.T, text string, extra uint8) {
		room, all := utf8.UTFMax+int(extra), ""
		for full := true; full; {
			page := &Page{Room: room, Skip: int64(len(all))}
			_, err := page.Write([]byte(text))
			all, full = all+string(page.Text), page.Full
			if len(page.Text) > room || full && len(page.Text) == 0 || full != (err != nil) || utf8.ValidString(text) && !utf8.Valid(page.Text) {
				t.Fatalf("with room for %d of %q: %+v, %v", room, text, page, err)
			}
		}
		if all != text {
			t.Fatalf("the pages of %q are %q", text, all)
		}
	})
}
