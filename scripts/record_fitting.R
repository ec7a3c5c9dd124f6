# Records what R gives on synthetic records, for the tests of `fit` and `import`.
# Usage, from the checkout: Rscript scripts/record_fitting.R tests/references
suppressMessages(for (name in c("brglm2", "lme4", "jsonlite")) library(name, character.only = TRUE))
source("src/oddsmill/data/export_glm.R")
folder <- commandArgs(trailingOnly = TRUE)[1]

set.seed(2008)
size <- 600
pick <- function(levels, ...) sample(levels, size, replace = TRUE, ...)
records <- data.frame(
  shape = pick(c("oval", "round", "irregular", "rare"), prob = c(50, 30, 18, 2)),
  grade = pick(c("low", "middle", "high")),
  g = pick(c("y1", "y2")),
  gy2 = round(rnorm(size), 2),
  age = pick(40:80),
  reader = pick(LETTERS[1:8], prob = 1:8)
)
by_reader <- setNames(rnorm(8, 0, 0.7), LETTERS[1:8])
log_odds <- with(records, -4 + 0.04 * age + 1.3 * (shape == "irregular") + 0.5 * gy2)
records$cancer <- rbinom(size, 1, plogis(log_odds + by_reader[records$reader]))
records$cancer[records$shape == "rare"] <- 0

firth <- glm(
  cancer ~ relevel(factor(shape), "oval") + age, binomial, records,
  method = "brglmFit", type = "AS_mean", epsilon = 1e-12, maxit = 500, start = rep(0, 5),
  slowit = 0.5
)
mixed <- glmer(
  cancer ~ gy2 + I(age / 100) + (1 | reader), records, binomial,
  control = glmerControl("bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-10))
)

# Here R names two coefficients gy2, and gives the ordered factor polynomial contrasts.
named <- transform(records, grade = ordered(grade, c("low", "middle", "high")))
exported <- glm(cancer ~ g + gy2 + grade + I(age >= 65) + g:I(age >= 65), binomial, named)
oddsmill_export(exported, file.path(folder, "exported-glm.json"))
records$exported_risk <- sprintf("%.17g", fitted(exported))
write.csv(records, file.path(folder, "fitting.csv"), row.names = FALSE, quote = FALSE)

packages <- c("base", "brglm2", "lme4")
write_json(
  list(
    versions = sapply(packages, function(name) format(packageVersion(name)), simplify = FALSE),
    firth = list(coefficient = unname(coef(firth)), se = unname(sqrt(diag(vcov(firth))))),
    mixed = list(
      coefficient = unname(fixef(mixed)) / c(1, 1, 100),
      se = unname(sqrt(diag(as.matrix(suppressWarnings(vcov(mixed, use.hessian = FALSE)))))) /
        c(1, 1, 100),
      sd = unname(getME(mixed, "theta")),
      deviance = -2 * c(logLik(mixed))
    )
  ),
  file.path(folder, "fitting.json"),
  auto_unbox = TRUE, digits = I(15), pretty = TRUE
)
