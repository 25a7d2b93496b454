# A small hot body cools by convection and radiation:
#   capacity dT/dt = -convection (T - ambient) - emissivity sigma (T^4 - ambient^4)
# Reads lines of "keyword values", and prints the temperature at each of the times.

$1 == "times" { for (count = 0; count < NF - 1; count++) times[count] = $(count + 2) }
NF > 1 { setting[$1] = $2 }

function rate(T,    lost) {
    lost = setting["convection"] * (T - setting["ambient"])
    lost += setting["emissivity"] * 5.670374e-8 * (T ^ 4 - setting["ambient"] ^ 4)
    return -lost / setting["capacity"]
}

function advance(T, step,    a, b, c) {
    a = rate(T); b = rate(T + step * a / 2); c = rate(T + step * b / 2)
    return T + step * (a + 2 * b + 2 * c + rate(T + step * c)) / 6
}

END {
    T = setting["start"]
    print "time,temperature"
    for (row = 0; row < count; row++) {
        for (k = 0; k < 8; k++) T = advance(T, (times[row] - now) / 8)
        now = times[row]
        printf "%g,%.12g\n", now, T
    }
}
